"""Ye and Padilla's ADMM for the quantile fused lasso, with our solver as its proximal step."""

import numpy as np

from sharpfit.fused.network import INDEX, build_network, number_nodes_locally
from sharpfit.fused.solver import Solver

#: The weight of the augmented term, as the authors set it.
_RHO = 0.5


def iterate_admm(y, edges, alpha, quantile=0.5):
    """Yield each iterate and the norm of its step. Every proximal step is warm-started."""
    number = number_nodes_locally(edges.astype(INDEX), len(y))
    network = build_network(number[edges], len(y))[0]
    y = y[np.argsort(number)]
    solver = Solver(network, y, np.ones(len(y)))
    theta = smooth = y
    dual = np.zeros(len(y))
    while True:
        previous = theta
        theta = np.clip(y, smooth - dual + (quantile - 1) / _RHO, smooth - dual + quantile / _RHO)
        solver.set_y(theta + dual)
        smooth = solver.solve(alpha / _RHO)
        dual += theta - smooth
        yield smooth[number], np.linalg.norm(theta - previous)
