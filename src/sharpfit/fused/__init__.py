"""The exact fused lasso solver for arbitrary graphs."""

from sharpfit.fused.api import FusedLassoResult, fused_lasso, fused_lasso_path

__all__ = ["FusedLassoResult", "fused_lasso", "fused_lasso_path"]
