"""Mean held-out log-likelihood per row, against the best of six peers on each table.

The tables are public, are not part of the project, and were seen during the design. Up to 2,500
rows use five folds, and more use one split. Test values are spread over their rounding step. SciPy
uses Scott's rule; scikit-learn a five-fold search; statsmodels leave-one-out likelihood on small
tables; KDEpy the improved Sheather-Jones rule. The others are one Gaussian and the BIC mixture.
"""

import numpy as np

from benchmarks.measure import Table, real_data
from benchmarks.peers import density as peers
from sharpfit import SharpDensity

PEERS = ("scipy", "statsmodels", "KDEpy")
FITS = {
    "SciPy": peers.fit_scipy_kde,
    "scikit-learn": peers.fit_sklearn_kde,
    "statsmodels": peers.fit_statsmodels_kde,
    "KDEpy": peers.fit_kdepy_kde,
    "One Gaussian": peers.fit_gaussian,
    "BIC mixture": peers.fit_bic_mixture,
}
# None stands for every column but the label.
CASES = [
    ("faithful", "eruptions waiting"),
    ("mcycle", "times accel"),
    ("meuse", "x y"),
    ("banana", "x1 x2"),
    ("chorley_cancer", "x y"),
    ("california_housing", "longitude latitude"),
    ("earthquakes_global", "longitude latitude"),
    ("houston_crime", "longitude latitude"),
    ("lucas_county_houses", "x y"),
    ("iris", None),
    ("thyroid", None),
    ("power_plant", "AT V AP RH PE"),
    ("airfoil", None),
    ("abalone", "length diameter height whole_weight shucked_weight viscera_weight shell_weight"),
    ("diabetes_pima", None),
    ("ringnorm", None),
    ("waveform", None),
]


def make_splits(X, max_rows):
    """Pairs of training and test rows: five folds of a small set, or one split of a large one.

    Test values are spread over their rounding step. Otherwise a comb of spikes would win.
    """
    rng = np.random.default_rng(0)
    steps = [np.diff(np.unique(column)).min() for column in X.T]
    X = rng.permutation(X)
    dequantized = X + steps * rng.uniform(-0.5, 0.5, X.shape)
    if len(X) > 1.25 * max_rows:
        return [(X[:max_rows], dequantized[max_rows:][:4000])]
    folds = np.arange(len(X)) % 5
    return [(X[folds != fold], dequantized[folds == fold]) for fold in range(5)]


def score_held_out(fit, pairs):
    """The log density at every test row, or None if the estimator refuses the data."""
    try:
        return np.concatenate([fit(train)(test) for train, test in pairs])
    except ValueError:
        return None


def load_columns(name, columns):
    if (frame := real_data(name)) is None:
        return None
    frame = frame[columns.split()] if columns else frame.drop(columns="label", errors="ignore")
    return frame.dropna().to_numpy(float)


def run(quick):
    header = ["Data", "Columns", "Training rows", "Best peer", "Our lead", "Standard error"]
    table = Table("Held-out log-likelihood on several columns", header)
    for name, columns in CASES[::4] if quick else CASES:
        if (X := load_columns(name, columns)) is None:
            continue
        pairs = make_splits(X, 500 if quick else 2000)
        sharpfit_scores = score_held_out(
            lambda train: SharpDensity().fit(train).score_samples, pairs
        )
        scores = {peer: score_held_out(fit, pairs) for peer, fit in FITS.items()}
        leads = {peer: sharpfit_scores - it for peer, it in scores.items() if it is not None}
        peer, lead = min(leads.items(), key=lambda item: item[1].mean())
        error = f"{lead.std() / np.sqrt(len(lead)):.3f}"
        table.add(name, X.shape[1], len(pairs[0][0]), peer, f"{lead.mean():+.3f}", error)
    yield table
