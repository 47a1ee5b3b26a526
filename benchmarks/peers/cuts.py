"""Total-variation peers. Both are GPL: they are timed here and nothing else uses them."""

import numpy as np


def run_cut_pursuit(y, edges, alpha):
    """Cut pursuit on one thread, with tolerances that make it near exact."""
    from pycut_pursuit.cp_d1_ql1b import cp_d1_ql1b

    first_edge = np.append(0, np.cumsum(np.bincount(edges[:, 0], minlength=len(y))))
    labels, values = cp_d1_ql1b(
        y,
        1.0,
        first_edge.astype(np.uint32),
        edges[np.argsort(edges[:, 0]), 1].astype(np.uint32),
        edge_weights=float(alpha),
        cp_dif_tol=1e-8,
        cp_it_max=50,
        pfdr_dif_tol=1e-10,
        pfdr_it_max=100_000,
        balance_parallel_split=False,
        max_num_threads=1,
        verbose=0,
    )
    return values[labels]


def run_single_cut(y, edges, alpha):
    """One PyMaxflow cut at the mean of y: a timing baseline, not a solution."""
    import maxflow

    graph = maxflow.Graph[float](len(y), len(edges))
    nodes = graph.add_nodes(len(y))
    capacity = np.full(len(edges), float(alpha))
    excess = y - y.mean()
    graph.add_edges(edges[:, 0], edges[:, 1], capacity, capacity)
    graph.add_grid_tedges(nodes, np.maximum(excess, 0), np.maximum(-excess, 0))
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def build_scipy_edges(X, k):
    """The K-NN graph's edges by SciPy's tree."""
    from scipy.spatial import cKDTree

    first = np.arange(len(X)).repeat(k)
    second = cKDTree(X).query(X, k + 1)[1][:, 1:].ravel()
    keys = np.unique(np.minimum(first, second) * len(X) + np.maximum(first, second))
    return np.column_stack(np.divmod(keys, len(X)))
