"""Each time is the least of up to five runs on one thread, and covers the whole call. Ours includes
the input checks, the regions, the flow and the certificate; `condat-tv` returns only the values.
"Series" passes `edges=None`, and "edge list" passes the chain as an array. The noise is Gaussian.
Forests have their nodes and edges in random order, and "by cuts" is our general solver.
"""

from functools import partial

import numpy as np

from benchmarks.measure import Table, best_time, geometric_mean
from benchmarks.suites.solver import shuffle_problem
from sharpfit import fused_lasso
from sharpfit.fused.edges import make_grid_edges

PEERS = ("condat-tv",)


def make_series(n):
    rng = np.random.default_rng(11)
    wave = np.sin(np.linspace(0, 20, n))
    return {
        "Steps and noise": np.repeat(rng.normal(0, 2, n // 500), 500) + rng.normal(size=n),
        "Sine and noise": wave + rng.normal(size=n),
        "Random walk": rng.normal(size=n).cumsum(),
        "Sine alone": wave,
    }


def time_chains(sizes):
    from condat_tv import tv_denoise

    ratios = ["Series / Condat", "Edge list / Condat"]
    table = Table("Chains", ["Signal", "n", "alpha", "Series, ms", "Condat, ms", *ratios])
    for n in sizes:
        edges = make_grid_edges((n,))
        for name, y in make_series(n).items():
            for alpha in (0.5, 5, 100):
                series, result = best_time(partial(fused_lasso, y, None, alpha))
                listed, _ = best_time(partial(fused_lasso, y, edges, alpha))
                peer, theta = best_time(partial(tv_denoise, y, alpha))
                np.testing.assert_allclose(result.theta, theta, atol=1e-6)
                table.add(name, n, alpha, series * 1e3, peer * 1e3, series / peer, listed / peer)
    table.add("Geometric mean", *[None] * 4, *(geometric_mean(table.column(it)) for it in ratios))
    return table


def time_forests(sizes):
    header = ["Graph", "alpha", *(f"n = {n:,}{it}" for n in sizes for it in ("", ", by cuts"))]
    table = Table("Forests, in nanoseconds per node", header)
    parents = {
        "Chain": lambda nodes: nodes - 1,
        "Random tree": lambda nodes: np.random.default_rng(0).integers(nodes),
        "Star": lambda nodes: 0 * nodes,
    }
    for name, get_parents in parents.items():
        for alpha in (0.5, 100):
            times = []
            for n in sizes:
                edges = np.column_stack([get_parents(np.arange(1, n)), np.arange(1, n)])
                y, edges = shuffle_problem(make_series(n)["Sine and noise"], edges)
                # A self-loop changes no solution, but the graph is no longer a forest.
                for graph in (edges, np.vstack([edges, [0, 0]])):
                    seconds, _ = best_time(partial(fused_lasso, y, graph, alpha, n_jobs=1), 0.3)
                    times.append(seconds / n * 1e9)
            table.add(name, alpha, *times)
    return table


def run(quick):
    sizes = (10**4, 10**5) if quick else (10**4, 10**6)
    for edges in (None, make_grid_edges((1000,)), make_grid_edges((1000,))[::-1]):
        fused_lasso(make_series(1000)["Sine alone"], edges, 5)
    fused_lasso([0, 1], [[0, 1], [1, 0]], 1)
    yield time_chains(sizes)
    yield time_forests(sizes)
