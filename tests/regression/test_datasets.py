import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from sharpfit.datasets import make_mixed_dimensions, make_scenario, scenario_truth


@pytest.mark.parametrize(
    ("number", "centers", "values"),
    [
        (1, [[0.75, 0.75], [0.5, 0.5]], [1, 0]),
        (3, [[0.25] * 3, [0.75] * 3], [1, -1]),
        (
            4,
            [[0.25, 0.5, 0.5], [0.5, 0.25, 0.25], [0.75, 0.5, 0.5], [0.5, 0.75, 0.75]],
            [2, 1, 0, -1],
        ),
    ],
)
def test_truth_is_the_value_of_the_nearest_center(number, centers, values):
    X, y, truth = make_scenario(number, 5000, len(centers[0]), random_state=0)
    assert_array_equal(truth, np.take(values, cdist(X, centers).argmin(axis=1)))
    assert np.var(y - truth) == pytest.approx(1 if number == 1 else 0.3, rel=0.1)


def test_design_densities_match_the_paper():
    distance = np.abs(make_scenario(2, 20_000, random_state=0)[0] - 0.5).max(axis=1)
    assert [np.mean(distance < 0.05), np.mean(distance < 0.1)] == pytest.approx(
        [0.64, 0.8], abs=0.01
    )
    assert np.sum(make_mixed_dimensions(10_000, 0)[0][:, 2] >= 0) == 1000


def test_unknown_scenario_is_rejected():
    with pytest.raises(ValueError, match="number must be 1, 2, 3 or 4; got 5"):
        scenario_truth(5, np.zeros((1, 2)))
