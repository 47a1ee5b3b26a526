from dataclasses import dataclass

import numpy as np
import pytest

from sharpfit.regression.tuning import tune_hyperparameters


@dataclass
class QuadraticFold:
    """A loss that is minimal at a known penalty, and at size 8."""

    best_alpha: float
    n_nodes: int = 10
    weight: float = 1.0

    def compute_scores(self, size, alphas):
        return 1 + np.log(alphas / self.best_alpha) ** 2 + np.log(size / 8) ** 2


@pytest.mark.parametrize("best_alpha", np.geomspace(0.005, 200, 12))
def test_search_ends_within_a_quarter_octave_of_the_minimum(best_alpha):
    result = tune_hyperparameters(
        [QuadraticFold(best_alpha)],
        [2, 3, 5, 8, 12],
        2,
        None,
        lambda size: 1.0,
        1,
    )
    assert result.size == 8
    assert abs(np.log2(result.alpha / best_alpha)) <= 0.25


@pytest.mark.parametrize(("best_alpha", "has_converged"), [(100, True), (1e6, False)])
def test_search_reports_stopping_at_its_limit(best_alpha, has_converged):
    result = tune_hyperparameters([QuadraticFold(best_alpha)], [8], 0, None, lambda size: 1.0, 1)
    assert result.has_converged == has_converged
