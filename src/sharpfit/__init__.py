"""Regression and density estimation that keep jumps and peaks sharp."""

from typing import TYPE_CHECKING

from sharpfit._core.exports import make_export_loader

if TYPE_CHECKING:
    from sharpfit import datasets, plot, storage
    from sharpfit.compilation import compile_all
    from sharpfit.density import (
        FixedBandwidthKDE,
        RelativeRisk,
        SharpDensity,
        StandardKDE,
        VariableKDE,
    )
    from sharpfit.fused import FusedLassoResult, fused_lasso, fused_lasso_path
    from sharpfit.grouped import GroupedModel
    from sharpfit.regression import (
        ExtrapolationWarning,
        ForwardTimeSplit,
        GraphFusedLasso,
        KNNFusedLasso,
        PredictiveDistribution,
        RadiusFusedLasso,
        SharpClassifier,
        SharpRegressor,
        SpatialBlockSplit,
    )
    from sharpfit.storage import load, save

__all__ = [
    "ExtrapolationWarning",
    "FixedBandwidthKDE",
    "ForwardTimeSplit",
    "FusedLassoResult",
    "GraphFusedLasso",
    "GroupedModel",
    "KNNFusedLasso",
    "PredictiveDistribution",
    "RadiusFusedLasso",
    "RelativeRisk",
    "SharpClassifier",
    "SharpDensity",
    "SharpRegressor",
    "SpatialBlockSplit",
    "StandardKDE",
    "VariableKDE",
    "compile_all",
    "datasets",
    "fused_lasso",
    "fused_lasso_path",
    "load",
    "plot",
    "save",
    "storage",
]

__version__ = "0.4.0"

# Exports load on first use, so that `sharpfit --help` never imports scikit-learn or Numba.
_EXPORTS = {
    "compilation": ("compile_all",),
    "datasets": (),
    "density": ("FixedBandwidthKDE", "RelativeRisk", "SharpDensity", "StandardKDE", "VariableKDE"),
    "fused": ("FusedLassoResult", "fused_lasso", "fused_lasso_path"),
    "geo": (),  # not in `__all__`, so that `import *` works without its extra
    "grouped": ("GroupedModel",),
    "plot": (),
    "regression": (
        "ExtrapolationWarning",
        "ForwardTimeSplit",
        "GraphFusedLasso",
        "KNNFusedLasso",
        "PredictiveDistribution",
        "RadiusFusedLasso",
        "SharpClassifier",
        "SharpRegressor",
        "SpatialBlockSplit",
    ),
    "storage": ("load", "save"),
}
__getattr__ = make_export_loader(__name__, _EXPORTS)


def __dir__() -> list[str]:
    return __all__
