"""The least of several runs on one thread, tuning included, with each peer in the same run.

KDEpy bins once and solves one equation for one bandwidth, and `Kde1d` plugs in one bandwidth, where
`SharpDensity` compares about a hundred candidate fits. Queries use skewed, correlated columns.
Memory is the peak of traced arrays beyond the input. ADMM is the paper's solver: its time excludes
the Gram matrix, and it stops at residuals of 1e-6 or after 10,000 steps.
"""

import tracemalloc
from functools import partial

import numpy as np
from KDEpy import FFTKDE
from scipy import optimize, stats
from threadpoolctl import threadpool_limits

from benchmarks.density_problems import make_problems
from benchmarks.measure import Table, best_time
from benchmarks.peers import density as peers
from sharpfit import FixedBandwidthKDE, SharpDensity, StandardKDE, VariableKDE
from sharpfit.datasets import density_names, make_density
from sharpfit.density.fixed.solver import solve_path
from sharpfit.density.model.gram import make_dictionary

PEERS = ("scipy", "KDEpy", "pyvinecopulib")


def time_paper_problem(count):
    """The bimodal density under the rules of thumb. ADMM has its fastest step size."""
    X = make_density("bimodal").sample(count, 0)
    rule = FixedBandwidthKDE(tuning="rule", n_jobs=1)
    fit_seconds, _ = best_time(lambda: rule.fit(X))
    x = X / X.std()
    width = rule.bandwidth_ / X.std()
    bound = rule.l1_bound_
    centers = x + np.random.default_rng(0).normal(0, rule.jitter_ / X.std(), x.shape)
    heights = stats.norm.pdf(x.T - centers, scale=width)
    h = (heights.sum(axis=1) - np.diag(heights)) / (count - 1)
    gram = stats.norm.pdf(centers.T - centers, scale=np.sqrt(2) * width)

    def compute_gap(weights):
        residual = h - gram @ weights
        return float(2 * (bound * np.abs(residual).max() - weights @ residual))

    everywhere = np.full(1, np.inf)
    dictionary = make_dictionary(0, centers, np.full_like(centers, width), -everywhere, everywhere)
    exact, solution = best_time(lambda: next(solve_path(dictionary, h, [bound])))
    table = Table(
        f"The paper's problem on {count:,} rows",
        ["Solver", "Seconds", "Steps", "Duality gap", "Times the active set's"],
    )
    table.add(
        "Active set",
        exact,
        None,
        compute_gap(np.bincount(solution.support, solution.weights, count)),
        1.0,
    )
    table.add(
        "The whole fit, from the rows", fit_seconds, None, rule.dual_gap_, fit_seconds / exact
    )
    admm = partial(peers.run_admm, gram, h, bound, 1e-6, 0.01)
    seconds, (weights, steps) = best_time(admm, repeats=1)
    table.add("ADMM", seconds, steps, compute_gap(weights), seconds / exact)
    return table


def time_fitting(quick):
    table = Table("Fitting SharpDensity", ["Data", "Rows", "Seconds", "Peer", "Its seconds"])
    model = SharpDensity(n_jobs=1)
    samples = [make_density(name).sample(1000, 0) for name in density_names()]
    times = [best_time(lambda X=X: model.fit(X), repeats=2)[0] for X in samples]
    peer_times = [best_time(partial(peers.fit_kde1d, X))[0] for X in samples]
    for label, reduce in (("Median of the 32 densities", np.median), ("Slowest of them", np.max)):
        seconds, peer = map(float, (reduce(times), reduce(peer_times)))
        table.add(label, 1000, seconds, "Kde1d", peer)
    count = 10**6 if quick else 10**7
    for name in ("gaussian", "smooth_comb", "lognormal", "rounded"):
        X = make_density(name.replace("rounded", "gamma")).sample(count, 0)
        X = X.round(1) if name == "rounded" else X
        seconds, _ = best_time(lambda X=X: model.fit(X))
        peer, _ = best_time(lambda X=X: FFTKDE(bw="ISJ").fit(X).evaluate())
        table.add(name, count, seconds, "KDEpy", peer)
    count = 10**4 if quick else 10**5
    for name in ("10 clusters", "lognormal"):
        X = make_problems(5)[name].sample(count, 0)
        table.add(f"{name}, 5 columns", count, best_time(lambda X=X: model.fit(X))[0], None, None)
    return table


def time_queries(count):
    header = ["Columns", "Call", "Milliseconds", "SciPy's", "Times faster"]
    table = Table(f"Queries of SharpDensity and of gaussian_kde, fitted to {count:,} rows", header)
    rng = np.random.default_rng(0)
    for dimension in (1, 3):
        X = np.cumsum(rng.wald(2, 6, (count, dimension)), axis=1)
        model = SharpDensity(n_jobs=1).fit(X)
        kde = stats.gaussian_kde(X.T)
        calls = {
            "pdf, one point": (partial(model.pdf, X[:1]), partial(kde, X[:1].T)),
            "pdf, every row": (partial(model.pdf, X), partial(kde, X.T)),
            "sample, 100,000 rows": (partial(model.sample, 10**5), partial(kde.resample, 10**5)),
        }
        if dimension == 1:
            cdf = partial(kde.integrate_box_1d, -np.inf)
            calls["cdf, one point"] = partial(model.cdf, 2.0), partial(cdf, 2.0)
            inverse = partial(optimize.brentq, lambda x, cdf=cdf: cdf(x) - 0.95, 0, 50)
            calls["ppf, one level"] = partial(model.ppf, 0.95), inverse
        for name, pair in calls.items():
            sharpfit_time, peer = (
                1e3 * best_time(call, budget=0.3, repeats=20)[0] for call in pair
            )
            table.add(dimension, name, sharpfit_time, peer, peer / sharpfit_time)
    return table


def measure_growth(sizes):
    header = ["Estimator", "Columns", *(f"{size:,} rows" for size in sizes)]
    table = Table("Time and memory of a fit", header)
    for density in (make_density("two_gammas"), make_problems(3)["3 clusters"]):
        X = density.sample(sizes[-1], 0)
        for estimator in (SharpDensity, FixedBandwidthKDE, StandardKDE, VariableKDE):
            model = estimator(n_jobs=1).fit(X[:100])
            cells = []
            for size in sizes:
                tracemalloc.start()
                seconds, _ = best_time(partial(model.fit, X[:size]), repeats=1)
                cells.append(f"{seconds:.2g} s, {tracemalloc.get_traced_memory()[1] / 1e6:,.0f} MB")
                tracemalloc.stop()
            table.add(estimator.__name__, X.shape[1], *cells)
    return table


def run(quick):
    for estimator in (SharpDensity, FixedBandwidthKDE):
        for columns in (1, 2):
            estimator().fit(np.random.default_rng(0).normal(size=(100, columns)))
    with threadpool_limits(1):
        yield time_fitting(quick)
        yield time_queries(2000)
        yield measure_growth([10**3, 10**4] if quick else [10**4, 10**6])
        yield time_paper_problem(300 if quick else 2000)
