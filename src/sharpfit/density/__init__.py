"""Density estimators. Each is a weighted sum of kernels, evaluated by the same code."""

from typing import TYPE_CHECKING

from sharpfit._core.exports import make_export_loader

if TYPE_CHECKING:
    from sharpfit.density.estimators.fixed import FixedBandwidthKDE
    from sharpfit.density.estimators.kde import StandardKDE, VariableKDE
    from sharpfit.density.estimators.risk import RelativeRisk
    from sharpfit.density.estimators.sharp import SharpDensity

__all__ = ["FixedBandwidthKDE", "RelativeRisk", "SharpDensity", "StandardKDE", "VariableKDE"]

__getattr__ = make_export_loader(
    __name__,
    {
        "estimators.fixed": ["FixedBandwidthKDE"],
        "estimators.kde": ["StandardKDE", "VariableKDE"],
        "estimators.risk": ["RelativeRisk"],
        "estimators.sharp": ["SharpDensity"],
    },
)
