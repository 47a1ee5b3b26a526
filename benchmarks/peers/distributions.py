"""Quantile regressors. Each takes a numeric matrix, tunes itself, and returns a predictor."""

import numpy as np
from sklearn.model_selection import train_test_split

_VALIDATION_ROWS = 1000


def compute_crps(quantiles, y, levels):
    """Return twice the mean pinball loss of (n_rows, n_levels) `quantiles`."""
    errors = y[:, None] - quantiles
    return float(2 * np.mean(np.maximum(levels * errors, (levels - 1) * errors)))


def fit_quantile_forest(X, y, levels):
    """Choose the leaf size and the columns per split by out-of-bag CRPS, then grow 200 trees."""
    from quantile_forest import RandomForestQuantileRegressor

    def fit_forest(leaf_size, fraction, tree_count):
        forest = RandomForestQuantileRegressor(
            tree_count,
            min_samples_leaf=leaf_size,
            max_features=fraction,
            max_samples_leaf=None,
            random_state=0,
        )
        return forest.fit(X, y)

    def compute_loss(setting):
        rows = np.arange(min(len(y), _VALIDATION_ROWS))
        forest = fit_forest(*setting, 50)
        quantiles = forest.predict(X[rows], list(levels), oob_score=True, indices=rows, **options)
        return compute_crps(quantiles, y[rows], levels)

    options = {"weighted_leaves": True}
    settings = [(size, fraction) for size in (2, 5, 15) for fraction in (0.34, 0.7)]
    forest = fit_forest(*min(settings, key=compute_loss), 200)
    return lambda X_new: forest.predict(X_new, list(levels), **options)


def fit_default_forest(X, y, levels):
    from quantile_forest import RandomForestQuantileRegressor

    forest = RandomForestQuantileRegressor(random_state=0).fit(X, y)
    return lambda X_new: forest.predict(X_new, list(levels))


def fit_quantile_boosting(X, y, levels):
    """Fit LightGBM's quantile loss at each level with early stopping, and sort the results."""
    import lightgbm

    X_fit, X_stop, y_fit, y_stop = train_test_split(X, y, test_size=0.15, random_state=0)
    options = {
        "objective": "quantile",
        "learning_rate": 0.07,
        "min_data_in_leaf": int(np.clip(len(y) // 20, 5, 20)),
        "num_threads": 1,
        "verbose": -1,
    }
    models = [
        lightgbm.train(
            options | {"alpha": level},
            lightgbm.Dataset(X_fit, y_fit),
            1000,
            [lightgbm.Dataset(X_stop, y_stop)],
            callbacks=[lightgbm.early_stopping(30, verbose=False)],
        )
        for level in levels
    ]
    return lambda X_new: np.sort([it.predict(X_new, num_threads=1) for it in models], axis=0).T
