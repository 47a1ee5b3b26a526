"""The simulated data of Padilla, Sharpnack, Chen and Witten's K-NN fused lasso paper."""

import numpy as np

type Dataset = tuple[np.ndarray, np.ndarray, np.ndarray]
type Seed = int | np.random.Generator | None


def make_scenario(
    number: int,
    n_samples: int,
    n_features: int = 2,
    random_state: Seed = None,
    *,
    noise_variance: float | None = None,
) -> Dataset:
    """Sample one of the scenarios of section 5.1 of [1]_.

    1. A straight jump across the unit square.
    2. A small disc, in the middle of a dense cluster of points.
    3. An oblique jump across the unit cube of `n_features` dimensions.
    4. Four cells of that cube.

    Parameters
    ----------
    number : {1, 2, 3, 4}
        The scenario.
    n_samples : int
        The number of rows.
    n_features : int, default=2
        Exactly 2 in scenarios 1 and 2, and at least 2 in the others.
    random_state : int or numpy.random.Generator, optional
        The seed.
    noise_variance : float, optional
        By default the paper's: 1 in scenarios 1 and 2, and 0.3 in the others. Its figures 1 and 2
        show scenario 2 with 0.5.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The features.
    y, truth : ndarray of shape (n_samples,)
        The target, with and without noise.

    References
    ----------
    .. [1] Padilla, Sharpnack, Chen and Witten (2020). Adaptive nonparametric regression with the
       K-nearest neighbour fused lasso. Biometrika 107(2). https://arxiv.org/abs/1807.11641

    Examples
    --------
    >>> X, y, truth = make_scenario(3, n_samples=100, n_features=5, random_state=0)
    >>> X.shape, np.unique(truth)
    ((100, 5), array([-1.,  1.]))
    """
    _check_scenario_number(number)
    if n_features < 2 or (number <= 2 and n_features != 2):
        qualifier = "exactly" if number <= 2 else "at least"
        raise ValueError(
            f"n_features must be {qualifier} 2 in scenario {number}; got {n_features}."
        )
    rng = np.random.default_rng(random_state)
    X = _sample_nested_rings(n_samples, rng) if number == 2 else rng.random((n_samples, n_features))
    truth = scenario_truth(number, X)
    if noise_variance is None:
        noise_variance = 1.0 if number <= 2 else 0.3
    return X, truth + rng.normal(scale=noise_variance**0.5, size=n_samples), truth


def scenario_truth(number: int, X: np.ndarray) -> np.ndarray:
    """Evaluate the regression function of a scenario of `make_scenario`.

    Parameters
    ----------
    number : {1, 2, 3, 4}
        The scenario.
    X : array-like of shape (n_samples, n_features)
        The rows.

    Returns
    -------
    ndarray of shape (n_samples,)
        The noiseless target.

    Examples
    --------
    >>> scenario_truth(1, [[0.1, 0.1], [0.9, 0.9]])
    array([0., 1.])
    """
    _check_scenario_number(number)
    X = np.asarray(X)
    if number == 1:
        return (X.sum(axis=1) > 1.25).astype(float)
    if number == 2:
        return (((X - 0.5) ** 2).sum(axis=1) <= 0.002).astype(float)
    if number == 3:
        return np.where(X.mean(axis=1) < 0.5, 1.0, -1.0)
    halves = np.array([[0.25, 0.5], [0.5, 0.25], [0.75, 0.5], [0.5, 0.75]])
    n_features = X.shape[1]
    centers = np.repeat(halves, [n_features // 2, n_features - n_features // 2], axis=1)
    return 2.0 - np.argmin((centers**2).sum(axis=1) - 2 * X @ centers.T, axis=1)


def _check_scenario_number(number: int) -> None:
    if number not in (1, 2, 3, 4):
        raise ValueError(f"number must be 1, 2, 3 or 4; got {number!r}.")


def _sample_nested_rings(n_samples: int, rng: np.random.Generator) -> np.ndarray:
    """Sample uniformly on three nested square rings, which hold 64%, 16% and 20% of the points."""
    ring = rng.choice(3, size=n_samples, p=[0.64, 0.16, 0.2])
    half_sides = np.array([0.0, 0.05, 0.1, 0.5])
    offsets = np.zeros((n_samples, 2))
    while (redraw := np.abs(offsets).max(axis=1) <= half_sides[ring]).any():
        offsets[redraw] = rng.uniform(-1, 1, (redraw.sum(), 2)) * half_sides[ring[redraw] + 1, None]
    return 0.5 + offsets


def make_mixed_dimensions(n_samples: int, random_state: Seed = None) -> Dataset:
    """Sample appendix K of [1]_: most points on a square, and n^(3/4) in a cube above it.

    The paper gives no function or noise, so both parts use those of scenario 1.

    Parameters
    ----------
    n_samples : int
        The number of rows.
    random_state : int or numpy.random.Generator, optional
        The seed.

    Returns
    -------
    X : ndarray of shape (n_samples, 3)
        The features.
    y, truth : ndarray of shape (n_samples,)
        The target, with and without noise.

    References
    ----------
    .. [1] Padilla, Sharpnack, Chen and Witten (2020). Adaptive nonparametric regression with the
       K-nearest neighbour fused lasso. Biometrika 107(2). https://arxiv.org/abs/1807.11641

    Examples
    --------
    >>> X, y, truth = make_mixed_dimensions(10_000, random_state=0)
    >>> int(np.sum(X[:, 2] >= 0))
    1000
    """
    rng = np.random.default_rng(random_state)
    X = rng.random((n_samples, 3))
    X[round(n_samples**0.75) :, 2] = -0.5
    truth = scenario_truth(1, X[:, :2])
    return X, truth + rng.normal(size=n_samples), truth
