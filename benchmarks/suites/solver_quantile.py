"""The truths are those of the K-NN fused lasso paper's scenarios, with other noise, K = 5 and the
median loss. An error is the mean squared error against the truth at the training rows, averaged
over three samples. "Best" uses the best penalty on a grid, and "tuned" selects K and the penalty
without the truth.

ADMM is Ye and Padilla's, with their step size, and with our solver, warm-started, as its proximal
step. It stops by their rule (a step of norm below 10⁻⁴ after ten iterations) or after 1,000
iterations. "To 1%" is the time at which its objective comes within 1% of the optimum, which it
cannot know. Times are process times on one thread, at a fixed penalty.
"""

import time
from functools import partial

import numpy as np

from benchmarks.measure import Table, best_time, geometric_mean
from benchmarks.peers.admm import iterate_admm
from benchmarks.suites.solver import make_knn_problem
from sharpfit import KNNFusedLasso, fused_lasso, fused_lasso_path
from sharpfit.datasets import make_scenario

_MAX_ITER = 1000
_NOISES = {
    "Gaussian": lambda rng, n: rng.normal(size=n),
    "t(3)": lambda rng, n: rng.standard_t(3, n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
}
_SCENARIOS = ((1, 2), (3, 5))


def make_sample(scenario, n, d, noise, seed):
    X, _, truth = make_scenario(scenario, n, d, random_state=seed)
    return X, truth + _NOISES[noise](np.random.default_rng(seed + 100), n), truth


def compare_errors(n):
    header = ["Best squared", "Best quantile", "Tuned quantile", "Tuned Huber"]
    table = Table(f"Error under heavy tails, n = {n:,}", ["Scenario", "d", "Noise", *header])
    alphas = 2.0 ** np.arange(-3, 6, 0.5)
    for scenario, d in _SCENARIOS:
        for noise in _NOISES:
            paths = []
            tuned = []
            for seed in range(3):
                X, y, truth = make_sample(scenario, n, d, noise, seed)
                values, edges = make_knn_problem(X, np.column_stack([y, truth]))
                results = fused_lasso_path(values[:, 0], edges, alphas)
                results += fused_lasso_path(values[:, 0], edges, alphas / 2, loss="quantile")
                paths.append([np.mean((it.theta - values[:, 1]) ** 2) for it in results])
                fits = [KNNFusedLasso(loss=it, n_jobs=1).fit(X, y) for it in ("quantile", "huber")]
                tuned.append([np.mean((it.fitted_values_ - truth) ** 2) for it in fits])
            best = np.mean(paths, axis=0).reshape(2, -1).min(axis=1)
            table.add(scenario, d, noise, *best, *np.mean(tuned, axis=0))
    return table


def compute_objective(theta, y, edges, alpha):
    return np.abs(y - theta).sum() / 2 + alpha * np.abs(np.diff(theta[edges])).sum()


def time_admm(y, edges, alpha, optimum):
    """Return the iteration count, the seconds in all and to 1%, and the relative excess."""
    seconds = 0.0
    seconds_to_percent = None
    iterates = iterate_admm(y, edges, alpha)
    for iteration in range(1, _MAX_ITER + 1):
        start = time.process_time()
        theta, step = next(iterates)
        seconds += time.process_time() - start
        excess = compute_objective(theta, y, edges, alpha) / optimum - 1
        if seconds_to_percent is None and excess < 0.01:
            seconds_to_percent = seconds
        if step < 1e-4 and iteration > 10:
            break
    return iteration, seconds, seconds_to_percent, excess


def compare_times(n, alpha=0.35):
    header = ["Scenario", "d", "Noise", "Ours, ms", "ADMM iterations", "ADMM's relative excess"]
    table = Table(f"Time, n = {n:,}, alpha = {alpha}", [*header, "To 1% / ours", "ADMM / ours"])
    fused_lasso(np.arange(3), [[0, 1], [1, 2], [2, 0]], 1)
    for scenario, d in _SCENARIOS:
        for noise in ("t(3)", "Cauchy"):
            y, edges = make_knn_problem(*make_sample(scenario, n, d, noise, 0)[:2])
            solve = partial(fused_lasso, y, edges, alpha, loss="quantile", n_jobs=1)
            seconds, result = best_time(solve, clock=time.process_time)
            optimum = compute_objective(result.theta, y, edges, alpha)
            count, peer, to_percent, excess = time_admm(y, edges, alpha, optimum)
            ratios = (to_percent / seconds if to_percent else "not reached", peer / seconds)
            table.add(scenario, d, noise, seconds * 1e3, count, excess, *ratios)
    table.add("Geometric mean", *[None] * 6, geometric_mean(table.column("ADMM / ours")))
    return table


def run(quick):
    yield compare_errors(500 if quick else 5000)
    yield compare_times(2000 if quick else 10_000)
