"""Generators for the simulated data of both papers."""

from sharpfit.datasets.density import MARRON_WAND, KnownDensity, density_names, make_density
from sharpfit.datasets.regression import make_mixed_dimensions, make_scenario, scenario_truth

__all__ = [
    "MARRON_WAND",
    "KnownDensity",
    "density_names",
    "make_density",
    "make_mixed_dimensions",
    "make_scenario",
    "scenario_truth",
]
