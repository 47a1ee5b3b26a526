import geopandas as gpd
import numpy as np
import pytest
import shapely

from sharpfit import SharpRegressor
from tests.cli.conftest import run_command, run_failing_command  # noqa: F401


@pytest.fixture(scope="session")
def houses():
    """Points in a square of 10 km in the Netherlands. The price jumps by 50 at x = 154,000."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 10_000, (2, 600)) + np.array([[150_000], [460_000]])
    area = rng.integers(40, 160, len(x))
    price = 100 + 50 * (x > 154_000) + area / 4 + rng.normal(0, 3, len(x))
    columns = {"area": area, "price": price}
    return gpd.GeoDataFrame(columns, geometry=shapely.points(x, y), crs=28992)


@pytest.fixture(scope="session")
def districts():
    """Squares of 1 km whose rate of cases triples in the north-east, and one island."""
    rng = np.random.default_rng(0)
    east, north = np.append(np.mgrid[0:14, 0:14].reshape(2, -1), [[17], [12]], axis=1)
    x = 150_000 + 1000.0 * east
    y = 460_000 + 1000.0 * north
    is_high = (north >= 7) & (east >= 6)
    population = rng.integers(2000, 9000, len(x))
    cases = rng.poisson(population * np.where(is_high, 0.03, 0.01))
    columns = {"population": population, "cases": cases, "is_high": is_high}
    return gpd.GeoDataFrame(columns, geometry=shapely.box(x, y, x + 1000, y + 1000), crs=28992)


@pytest.fixture(scope="session")
def house_model(houses):
    return SharpRegressor(covariates="area", n_regions=2).fit(
        houses[["area", "geometry"]], houses["price"]
    )
