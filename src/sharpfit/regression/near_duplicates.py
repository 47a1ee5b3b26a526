"""Finds the rows that are copies of one observation, which must not straddle folds."""

import numpy as np
from scipy import sparse

from sharpfit.fused.certificate import renumber_regions
from sharpfit.neighbors.duplicates import argsort_rows, mark_run_starts
from sharpfit.neighbors.graphs import Index
from sharpfit.regression.config import CONFIG
from sharpfit.regression.sample import SortedSample, invert_permutation
from sharpfit.regression.splits import count_repeats, label_identical_rows

_REFERENCE_SAMPLE_SIZE = 256


def label_near_duplicates(sample: SortedSample, index: Index) -> np.ndarray:
    """Label each sorted row, such that identical and near-identical rows share a label.

    `index` must hold the nodes of `sample`. The labels are numbered in order of appearance.
    """
    site = _label_sites(index).take(sample.node)
    if site.max() + 1 == len(site):
        return np.arange(len(site))
    merged = SortedSample.from_rows(site[:, None], _merge_targets(site, sample.y), sample.weight)
    # A discrete target repeats by chance, so such rows may be separate observations.
    if count_repeats(merged, merged.weight) is not None:
        return label_identical_rows(sample)
    return renumber_regions(label_identical_rows(merged)[invert_permutation(merged.source_row)])


def _label_sites(index: Index) -> np.ndarray:
    """Label the sample's nodes, such that those at a negligible distance share a label."""
    from scipy.sparse.csgraph import connected_components

    nodes = invert_permutation(index.order)
    queries = nodes[:: len(nodes) // _REFERENCE_SAMPLE_SIZE + 1]
    lists = index.find_nearest(queries, CONFIG.reference_rank)
    farthest = lists.distance[lists.start[1:][lists.counts > 0] - 1]
    reference = np.quantile(farthest, CONFIG.reference_quantile) if len(farthest) else 0.0
    radius = CONFIG.duplicate_tolerance * float(reference)
    lists = index.find_nearest(np.arange(len(nodes)), CONFIG.reference_rank, radius=radius)
    if not len(lists.node):
        return nodes
    graph = sparse.csr_array((np.ones(len(lists.node)), lists.node, lists.start), [len(nodes)] * 2)
    return connected_components(graph, directed=False)[1][nodes]


def _merge_targets(site: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return `y` with each site's nearly equal values replaced with their minimum."""
    order = argsort_rows([site, y])
    site = site[order]
    y = y[order]
    is_distinct = mark_run_starts(site, y)
    interquartile_range = np.ptp(np.quantile(y[is_distinct], [0.25, 0.75]))
    typical_gap = interquartile_range / np.bincount(site, is_distinct)[site]
    is_first = mark_run_starts(site)
    is_first[1:] |= np.diff(y) > CONFIG.duplicate_tolerance * typical_gap[1:]
    return y[is_first][np.cumsum(is_first) - 1][invert_permutation(order)]
