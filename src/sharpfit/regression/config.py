"""The statistical constants of `KNNFusedLasso`, `RadiusFusedLasso` and `GraphFusedLasso`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GraphConfig:
    """Constants of tuning and fold assignment. A fitted model depends on none of them.

    The penalty at the integer `step` is `unit * 2 ** (step / 2)`.

    Attributes
    ----------
    neighbor_counts, radius_degrees : tuple of int
        The candidate `n_neighbors`, and the mean degrees of the candidate radii.
    first_size_index : int
        The candidate at which the search starts.
    penalty_factor : float
        `unit` is this times a node's noise level and mean weight, over the mean degree.
    min_noise_level : float
        The noise level, relative to the range of y, if no neighbours differ.
    noise_sample_size : int
        The maximum number of neighbour pairs that estimate the noise level.
    max_zero_fraction : float
        From this fraction of zero differences, their root mean square replaces their median.
    min_step, max_step : int
        The limits of the penalty search.
    initial_steps, warm_start_offsets : tuple of int
        The first steps without a previous result, and relative to a previous result.
    min_improvement, tie_tolerance : float
        The relative decrease in loss that continues a search, and the one that is rounding error.
    max_held_out : int
        Folds stop after holding out this many nodes; more would not change the selection.
    min_discrete_tie_probability : float
        y is discrete if two distinct rows have equal targets with at least this probability.
    min_mixed_fraction : float
        Equal rows with a discrete y are separate observations if more than this fraction of the
        rows at repeated nodes are at nodes with several targets.
    small_table_nodes, small_table_repeats : int
        They are also separate observations at up to this many nodes of at least this many rows.
    duplicate_tolerance : float
        Rows are near-identical if their distance is below this fraction of the reference distance,
        and their targets differ by less than this fraction of the typical gap between targets.
    reference_rank, reference_quantile : int, float
        The reference distance is this quantile of the distances to the neighbour of this rank.
    huber_factor : float
        `delta="auto"` in noise levels. It gives 95% efficiency under Gaussian noise.
    clip_fraction, clip_margin : float
        A robust loss clips held-out targets at this multiple of their range beyond that range,
        where the range omits this fraction at each end.
    max_copy_factor : int
        The limit of the factor, the mean number of near-identical copies, that scales the degrees.
    """

    neighbor_counts: tuple[int, ...] = (2, 3, 5, 8, 12, 20)
    radius_degrees: tuple[int, ...] = (2, 4, 7, 12, 20, 32)
    first_size_index: int = 2
    penalty_factor: float = 6.0
    min_noise_level: float = 1e-6
    noise_sample_size: int = 50_000
    max_zero_fraction: float = 0.2
    min_step: int = -20
    max_step: int = 20
    initial_steps: tuple[int, ...] = (-6, -4, -2, 0, 2)
    warm_start_offsets: tuple[int, ...] = (-2, 0, 2)
    min_improvement: float = 1e-4
    tie_tolerance: float = 1e-9
    max_held_out: int = 40_000
    min_discrete_tie_probability: float = 0.05
    min_mixed_fraction: float = 0.3
    small_table_nodes: int = 20
    small_table_repeats: int = 5
    duplicate_tolerance: float = 1e-3
    reference_rank: int = 64
    reference_quantile: float = 0.05
    huber_factor: float = 1.345
    clip_fraction: float = 0.005
    clip_margin: float = 2.0
    max_copy_factor: int = 10


CONFIG = GraphConfig()
