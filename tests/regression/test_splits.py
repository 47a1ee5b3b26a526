import numpy as np

from sharpfit import SharpRegressor
from sharpfit.datasets import make_scenario
from sharpfit.regression.sample import SortedSample
from sharpfit.regression.sharp.config import CONFIG
from sharpfit.regression.splits import make_splits, subsample_split


def test_subsampling_keeps_whole_nodes_and_every_held_out_row():
    rng = np.random.default_rng(0)
    X = rng.integers(200, size=(1000, 1)).astype(float)
    y = rng.normal(size=1000)
    sample = SortedSample.from_rows(X, y, np.ones(1000))
    train, test = split = make_splits(sample, None, 5, (X, y, None))[0]
    kept, held_out = subsample_split(split, sample, 50)
    nodes = np.unique(sample.node[kept])
    assert len(nodes) == 50
    assert np.array_equal(kept, train & np.isin(sample.node, nodes))
    assert np.array_equal(held_out, test)
    assert subsample_split(split, sample, 200) is split


def test_subsampled_folds_select_a_similar_fit(monkeypatch):
    X, y, truth = make_scenario(1, 8000, random_state=0)
    full = SharpRegressor().fit(X, y)
    monkeypatch.setitem(vars(CONFIG), "max_fold_nodes", 2000)
    subsampled = SharpRegressor().fit(X, y)
    errors = [np.mean((model.fitted_values_ - truth) ** 2) for model in (subsampled, full)]
    assert subsampled.n_regions_ == full.n_regions_ == 2
    # Each row on the wrong side of the border adds 1 / 8000, so a ratio would be unstable.
    assert errors[0] < errors[1] + 20 / len(y)
