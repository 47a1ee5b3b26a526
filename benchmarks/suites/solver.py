"""Nodes and edges arrive in random order, K is 5, and times include setting up the graph. Each is
the least of up to five runs on one thread. Cut pursuit runs with tolerances that make it near
exact. Though asked for one thread, it takes a second at small penalties, which saves it about a
fifth. A single cut is one PyMaxflow cut at the mean of y: a baseline, not a solution. A path's
penalties span the range of its problem's single solves.
"""

from functools import partial

import numpy as np
from sklearn.datasets import load_sample_image

from benchmarks.measure import Table, best_time, geometric_mean, real_data
from benchmarks.peers.cuts import run_cut_pursuit, run_single_cut
from sharpfit import fused_lasso, fused_lasso_path
from sharpfit.datasets import make_scenario
from sharpfit.fused.edges import make_grid_edges
from sharpfit.neighbors.index import PointIndex

PEERS = ("pycut-pursuit", "PyMaxflow")


def make_knn_problem(X, y):
    index = PointIndex.build(X)
    return y[index.order], index.find_nearest(np.arange(len(X)), 5).build_edges().astype(np.int64)


def make_scenario_problem(number, n, d):
    return make_knn_problem(*make_scenario(number, n, d, random_state=7)[:2])


def make_smooth_problem(n):
    rng = np.random.default_rng(7)
    X = rng.random((n, 2))
    return make_knn_problem(X, np.sin(7 * X[:, 0]) * np.cos(3 * X[:, 1]) + rng.normal(0, 0.3, n))


def make_image_problem():
    pixels = load_sample_image("flower.jpg").mean(axis=2) / 255
    edges = make_grid_edges(pixels.shape)
    return pixels.ravel() + np.random.default_rng(7).normal(0, 0.1, pixels.size), edges


def make_house_problem():
    table = real_data("king_county_houses").groupby(["latitude", "longitude"]).price.mean()
    return make_knn_problem(np.array(table.index.tolist()), np.log(table.to_numpy()))


def list_problems():
    """Yield each problem's name, factory and penalties."""
    yield "Jump, d = 2", partial(make_scenario_problem, 1, 10**4, 2), (0.1, 0.5, 2, 10)
    yield "Smooth, d = 2", partial(make_smooth_problem, 10**4), (0.02, 0.5, 3)
    yield "Jump, d = 10", partial(make_scenario_problem, 3, 10**4, 10), (0.1, 0.5, 2)
    yield "Cells, d = 25", partial(make_scenario_problem, 4, 10**4, 25), (0.1, 0.5)
    if real_data("king_county_houses") is not None:
        yield "King County", make_house_problem, (0.05, 0.5, 5)


def shuffle_problem(y, edges):
    rng = np.random.default_rng(0)
    order = rng.permutation(len(y))
    return y[order], rng.permutation(np.argsort(order)[edges])


def time_solves(problems):
    fused_lasso([0, 1], [[0, 1], [1, 0]], 1)
    header = ["Problem", "n", "alpha", "Regions", "Ours, ms", "Cut pursuit, ms", "Times faster"]
    table = Table("One solve", [*header, "Time in single cuts"])
    for name, make_problem, alphas in problems:
        y, edges = shuffle_problem(*make_problem())
        for alpha in alphas:
            seconds, result = best_time(partial(fused_lasso, y, edges, alpha, n_jobs=1), 0.6)
            peer_seconds, theta = best_time(partial(run_cut_pursuit, y, edges, alpha), 0.6)
            cut_seconds, _ = best_time(partial(run_single_cut, y, edges, alpha), 0.6)
            assert result.dual_gap <= 1e-10
            assert np.mean(np.abs(theta - result.theta)) < 1e-3
            times = (seconds * 1e3, peer_seconds * 1e3)
            ratios = (peer_seconds / seconds, seconds / cut_seconds)
            table.add(name, len(y), alpha, int(result.labels.max()) + 1, *times, *ratios)
    means = (geometric_mean(table.column(name)) for name in table.header[-2:])
    table.add("Geometric mean", *[None] * 5, *means)
    return table


def time_path(y, edges, alphas):
    path, _ = best_time(lambda: fused_lasso_path(y, edges, alphas, n_jobs=1), 0.5)
    separate, _ = best_time(lambda: [fused_lasso(y, edges, it, n_jobs=1) for it in alphas], 0.5)
    return path * 1e3, separate * 1e3, path / separate


def run(quick):
    problems = list(list_problems())[: 2 if quick else None]
    yield time_solves(problems)
    paths = Table("A path of 20 penalties", ["Problem", "n", "Path, ms", "Separate, ms", "Ratio"])
    for name, make_problem, alphas in problems:
        y, edges = shuffle_problem(*make_problem())
        paths.add(name, len(y), *time_path(y, edges, np.geomspace(alphas[0], alphas[-1], 20)))
    yield paths
