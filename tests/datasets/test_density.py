import numpy as np
import pytest
from scipy import stats

from sharpfit.datasets import MARRON_WAND, density_names, make_density


@pytest.mark.parametrize("name", density_names())
def test_draws_follow_the_density(name):
    density = make_density(name)
    draws = density.sample(3000, random_state=0)
    assert draws.shape == (3000, 1)
    assert stats.kstest(draws[:, 0], density.cdf).pvalue > 1e-3
    x = np.linspace(-3, 5, 40_001)
    assert np.trapezoid(density.pdf(x), x) == pytest.approx(np.ptp(density.cdf(x)), abs=1e-3)
    assert density.cdf([np.inf]) == pytest.approx(1)


def test_names():
    assert len(MARRON_WAND) == 15
    with pytest.raises(ValueError, match="one of gaussian"):
        make_density("bell")
