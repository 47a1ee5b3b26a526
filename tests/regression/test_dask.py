# ruff: noqa: F811
import joblib
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sharpfit import KNNFusedLasso, SharpRegressor
from sharpfit.datasets import make_scenario
from tests.cluster import cluster  # noqa: F401

pytestmark = pytest.mark.parametrize("make", [KNNFusedLasso, SharpRegressor])


def test_predictions_on_a_dask_collection_are_lazy(make, cluster):
    import dask.array
    import dask.dataframe

    X, y, _ = make_scenario(1, 500, random_state=0)
    frame = pd.DataFrame(X, columns=["a", "b"])
    for rows, lazy in (
        (X, dask.array.from_array(X, 200)),
        (frame, dask.dataframe.from_pandas(frame, 3)),
    ):
        model = make().fit(rows, y)
        assert_array_equal(cluster.compute(model.predict(lazy)).result(), model.predict(rows))
        if make is SharpRegressor:
            bounds = cluster.compute(model.predict_interval(lazy)).result()
            assert_array_equal(bounds, model.predict_interval(rows))


def test_tuning_on_a_cluster_gives_the_same_fit(make, cluster):
    from distributed import get_task_stream

    X, y, _ = make_scenario(1, 500, random_state=0)
    with (
        cluster.as_current(),
        joblib.parallel_config(backend="dask"),
        get_task_stream(cluster) as tasks,
    ):
        spread = make().fit(X, y)
    assert tasks.data
    local = make().fit(X, y)
    assert_array_equal(spread.mse_path_, local.mse_path_)
    assert_array_equal(spread.fitted_values_, local.fitted_values_)
