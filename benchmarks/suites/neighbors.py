"""K is 5, the points are uniform, and times are process times on one thread. At d = 10
scikit-learn gets the faster of its tree and its brute force.
"""

import time
from functools import partial

import numpy as np
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from benchmarks.measure import Table, best_time
from sharpfit.neighbors.index import PointIndex


def time_call(function):
    return best_time(function, clock=time.process_time)[0]


def build_edges(X):
    return PointIndex.build(X, n_jobs=1).find_nearest(np.arange(len(X)), 5).build_edges()


def time_scikit_learn(X):
    """Time scikit-learn's default algorithm, or its brute force where that is faster."""
    options = ["auto", "brute"] if X.shape[1] == 10 else ["auto"]
    finders = (NearestNeighbors(n_neighbors=5, algorithm=option) for option in options)
    return min(time_call(lambda f=finder: f.fit(X).kneighbors_graph()) for finder in finders)


def run(quick):
    rng = np.random.default_rng(0)
    build_edges(rng.random((100, 2)))
    table = Table("K-NN graph", ["n", "d", "Ours, ms", "scikit-learn, ms", "Times faster"])
    shapes = [(10**4, d) for d in (2, 5, 10, 25)]
    if not quick:
        shapes += [(10**5, d) for d in (2, 5, 10, 25)] + [(10**6, 2), (10**6, 3)]
    with threadpool_limits(1):
        for n, d in shapes:
            X = rng.random((n, d))
            seconds = time_call(partial(build_edges, X))
            peer_seconds = time_scikit_learn(X)
            table.add(n, d, seconds * 1e3, peer_seconds * 1e3, peer_seconds / seconds)
    yield table
