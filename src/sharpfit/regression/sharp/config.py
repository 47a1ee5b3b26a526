"""The statistical constants of `SharpRegressor`. A saved model depends on none of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SharpConfig:
    """Every constant that affects a new fit."""

    # Features.
    #: A column with a larger absolute skewness gets a logarithmic transform.
    max_skewness: float = 0.75
    #: The cycles of a date column, in days.
    date_periods: tuple[float, ...] = (365.2425, 7.0, 1.0)
    #: A numeric column with more distinct values is continuous: new rows have new values in it.
    max_discrete_values: int = 20

    # Validation.
    #: Folds stop once they have held out this many distinct rows.
    max_held_out_rows: int = 8000
    spatial_blocks: int = 25
    #: A fold trains on at most this many nodes.
    max_fold_nodes: int = 200_000
    #: With fewer rows than this for each metric feature, every fold learns its own metric.
    min_rows_per_shared_feature: int = 60
    #: Standard deviation of the prior on each stacking weight.
    stacking_prior_std: float = 0.3
    #: Weights are chosen as if this many rows of each class had another label (Platt, 1999).
    flipped_rows: float = 0.5

    # Additive trend.
    #: Spline segments for all columns together, and the range for one column.
    total_segments: int = 240
    segment_range: tuple[int, int] = (6, 24)
    #: With more curved columns than this, all terms are straight.
    max_splines: int = 100
    max_dense_coefficients: int = 3000
    #: A category with more levels is solved by conjugate gradients instead of a dense factor.
    max_dense_levels: int = 32
    #: Each refit of the trend takes at most this many steps on its penalties, fewer if no term's
    #: degrees of freedom change by `degrees_tol`. The next refit continues from there.
    evidence_steps: int = 10
    degrees_tol: float = 0.2
    #: The fixed numbers of steps of a first fit with a link, of each refit's backfitting of large
    #: categories, and of conjugate gradients in each of those.
    scoring_steps: int = 6
    backfitting_steps: int = 5
    conjugate_gradient_steps: int = 6
    #: A term is kept if its squared z-score exceeds 1 + weight · log(1 + scale · terms / rows).
    multiplicity_weight: float = 2.0
    multiplicity_scale: float = 2.0
    #: From this many single coefficients, they share a fitted prior instead.
    min_pooled_slopes: int = 8
    #: Numeric terms are estimated on at most this many rows.
    max_trend_rows: int = 60_000
    trend_rows_per_level: int = 200
    #: If all other parts have less than this fraction of its variance, a linear trend extrapolates.
    linearity_tolerance: float = 0.01
    #: So does the slope of a term whose variance is this many times that of all terms' sum.
    min_cancelled_variance: float = 1.5
    #: For linear coefficients, the least variance of the field, relative to the noise, and its
    #: greatest range, relative to the distance of the farthest learning neighbour.
    confounding_variance: float = 4.0
    confounding_range: float = 15.0

    # Interactions.
    min_boosting_rows: int = 100
    learning_rate: float = 0.17
    #: A tree has sqrt(rows) / 4 leaves, within this range. The limit is 128.
    leaf_count_range: tuple[int, int] = (8, 64)
    min_samples_leaf: int = 2
    l2_regularization: float = 2.0
    #: Each tree merges the bins of every column to a random number of at least this.
    min_tree_bins: int = 3
    #: A tree of a wider table takes a random subset of the columns.
    max_tree_features: int = 64
    #: Boosting goes to the next count while each tree lowers the loss by `boosting_tol`.
    tree_counts: tuple[int, ...] = (12, 24, 40, 64, 100, 150, 220, 320, 450)
    boosting_tol: float = 0.00015
    #: It also continues while each tree lowers the loss of the trees alone by this fraction.
    standalone_tol: float = 0.005
    #: Trees are kept if they lower the held-out loss by this fraction.
    min_boosting_gain: float = 0.003

    # Metric and covariance.
    max_learning_nodes: int = 24_000
    learning_neighbors: int = 20
    #: The steps and batch size for a shared metric, and for each fold's own. The folds' metrics are
    #: averaged, and a short run shrinks each towards equal scales.
    shared_schedule: tuple[int, int] = (48, 384)
    fold_schedule: tuple[int, int] = (24, 128)
    #: Of a wider table, the metric takes the columns with the largest additive terms.
    max_metric_columns: int = 128
    #: Adam's step sizes for logarithms of scales and for shears.
    scale_step: float = 0.3
    shear_step: float = 0.04
    #: Weight of the l1 penalty on the columns' relative scales.
    scale_sparsity: float = 0.003
    #: The fraction of the leave-one-out error that each kept entry of the metric must save.
    parameter_cost: float = 0.0018
    #: Weight of the log-likelihood beside the logarithm of the leave-one-out squared error.
    likelihood_weight: float = 1.0
    #: The covariance is refined until a step gains less than this in twice the log-likelihood.
    covariance_tol: float = 2.0
    #: Prior standard deviation of log(field variance / residual variance), where that is positive.
    variance_prior_std: float = 0.2
    #: A metric with a larger effective dimension has no regions by default, and no long range.
    max_region_dimension: float = 3.5

    # Field.
    prediction_neighbors: int = 32
    #: From this many rows in few dimensions, fewer neighbours serve at up to this relative loss.
    min_reduced_rows: int = 2000
    reduced_neighbors: int = 16
    max_reduction_cost: float = 0.001
    #: Where noise dominates, points are merged into clusters of these sizes while that helps.
    cluster_sizes: tuple[int, ...] = (3, 9, 27, 81)
    #: The metric and the covariance are then learned again on clusters of this size.
    learning_cluster_size: int = 9
    #: That takes a field that saves this fraction of the trend's held-out loss.
    min_relearning_gain: float = 0.003
    #: Merging is tried if the kriging weights have this effective number of neighbours.
    min_effective_neighbors: float = 12.0
    #: The least factor by which the field multiplies a rate or a probability.
    min_field_ratio: float = 0.02
    #: In few dimensions, a row in a gap of the data takes this many neighbours.
    gap_neighbors: int = 120

    #: Intervals take the noise as at least this fraction of the held-out error beyond kriging's.
    min_noise_fraction: float = 0.25

    #: A row beyond a column's training range by this fraction of it is outside the data.
    support_margin: float = 0.25

    # Regions.
    #: A column with this fraction of the largest scale in the metric can shape regions.
    dominant_scale: float = 0.2
    #: Such columns act as a map if the field removes this fraction of the trend's error.
    min_field_gain: float = 0.1
    #: Regions that save a smaller fraction of the field's loss must also beat splines. Staircases
    #: on simulated ramps save up to 2%, and true steps at least 4%.
    min_region_gain: float = 0.03
    #: The penalties tried, in units of the noise between neighbours.
    relative_alphas: tuple[float, ...] = (0.5, 1.5, 4.0)
    #: The costs of a border edge that refinement tries, in units of the noise variance.
    border_costs: tuple[float, ...] = (0.0, 0.3, 1.0)
    region_neighbors: int = 10
    #: Beside a barrier, visible neighbours are sought among this many more.
    barrier_neighbors: int = 64
    max_region_nodes: int = 1_000_000
    max_default_regions: int = 64
    #: Regions must lower the held-out loss by this many standard errors.
    region_z_score: float = 2.0
    #: Regions are flat if they leave less than this fraction of a staircase's error on a ramp.
    staircase_margin: float = 0.5
    #: A default border must lower the squared error by this many noise variances times log(nodes).
    border_penalty: float = 3.0
    #: The smooth background of regions has this many radial functions on a line and on a map. Their
    #: width is relative to their spacing.
    background_centers: tuple[int, int] = (8, 32)
    background_width: float = 2.0
    #: Regions may raise the held-out loss by this fraction. Requested ones that raise it more keep
    #: only their labels.
    max_region_cost: float = 0.01
    #: The default least size of a region: this many nodes, and this fraction of all nodes.
    min_region_nodes: int = 8
    min_region_fraction: float = 0.002

    # Gross errors.
    #: `loss="huber"` clips held-out residuals at this many robust standard deviations.
    huber_threshold: float = 2.0
    huber_passes: int = 3
    #: A target this many ranges beyond the central 99% is an outlier, unless the trend predicts it.
    outlier_distance: float = 2.0


CONFIG = SharpConfig()
