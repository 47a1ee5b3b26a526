"""Regression estimators built on the fused lasso."""

from typing import TYPE_CHECKING

from sharpfit._core.exports import make_export_loader

if TYPE_CHECKING:
    from sharpfit.regression.denoising import GraphFusedLasso
    from sharpfit.regression.paper import KNNFusedLasso, RadiusFusedLasso
    from sharpfit.regression.sharp.classifier import SharpClassifier
    from sharpfit.regression.sharp.distribution.predictive import PredictiveDistribution
    from sharpfit.regression.sharp.estimator import ExtrapolationWarning, SharpRegressor
    from sharpfit.regression.splitters import ForwardTimeSplit, SpatialBlockSplit

__all__ = [
    "ExtrapolationWarning",
    "ForwardTimeSplit",
    "GraphFusedLasso",
    "KNNFusedLasso",
    "PredictiveDistribution",
    "RadiusFusedLasso",
    "SharpClassifier",
    "SharpRegressor",
    "SpatialBlockSplit",
]

__getattr__ = make_export_loader(
    __name__,
    {
        "denoising": ["GraphFusedLasso"],
        "paper": ["KNNFusedLasso", "RadiusFusedLasso"],
        "sharp.classifier": ["SharpClassifier"],
        "sharp.distribution.predictive": ["PredictiveDistribution"],
        "sharp.estimator": ["ExtrapolationWarning", "SharpRegressor"],
        "splitters": ["ForwardTimeSplit", "SpatialBlockSplit"],
    },
)
