"""The experiments of Cruz Cortés and Scott, repeated over seeds, with SharpDensity added."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.model_selection import KFold

from benchmarks.measure import RESULTS, Table, real_data
from sharpfit import FixedBandwidthKDE, SharpDensity, StandardKDE, VariableKDE
from sharpfit.datasets import make_density

ESTIMATORS = {"fbKDE": FixedBandwidthKDE, "KDE": StandardKDE, "vKDE": VariableKDE}
# The paper's figures: fbKDE, KDE and vKDE by rule of thumb, then by cross-validation.
PAPER_LOSS = {
    "bimodal": [-1.0180, -0.8110, -0.8765, -1.0660, -0.9785, -1.0413],
    "triangular": [-1.2889, -1.2897, -1.2958, -1.2332, -1.2095, -1.2073],
    "trimodal": [-0.3317, -0.2919, -0.3025, -0.3457, -0.3379, -0.3456],
    "kurtotic": [-0.5444, -0.4735, -0.5271, -0.5831, -0.5647, -0.5894],
    "banana": [-0.0838, -0.0821, -0.0839, -0.0821, -0.0837, -0.0853],
    "ringnorm": [2.4e-9, -2.3e-10, -2.7e-10, -1.7e-10, -3.2e-10, -3.5e-10],
    "thyroid": [-0.0932, -0.0448, -0.1415, -0.2765, -0.2514, -0.2083],
    "diabetes_pima": [-1.4e-5, -4e-4, -9.8e-4, -1e-3, -7e-4, -1e-3],
    "waveform": [1.5e-9, -1.2e-11, 1.25e-11, -2.1e-12, -1.2e-11, -1.25e-11],
    "iris": [0.0166, -0.0204, 0.0058, -0.0102, 0.0027, 0.0777],
}
PAPER_SUP = {
    "bimodal": [0.2287, 1.0141, 0.8468, 0.1865, 0.5534, 0.2782],
    "triangular": [1.0121, 1.0200, 1.0923, 1.1599, 1.1437, 1.2242],
    "trimodal": [0.2335, 0.4571, 0.4156, 0.1212, 0.1879, 0.1032],
    "kurtotic": [0.2800, 0.8122, 0.5540, 0.1379, 0.3902, 0.1181],
}
# Table 2, by rows: the sup errors of the three estimators, then their test losses.
PAPER_BY_SIZE = {
    50: [0.7046, 1.1341, 1.0287, -0.8985, -0.7099, -0.7763],
    250: [0.5847, 1.0567, 0.8811, -0.9623, -0.7639, -0.8284],
    450: [0.4836, 1.1451, 1.0459, -0.7487, -0.6859, -0.7091],
    1050: [0.3549, 1.0833, 0.9670, -1.0788, -0.8220, -0.8793],
    1650: [0.1807, 0.9684, 0.8106, -0.9787, -0.8284, -0.8782],
    1850: [0.1642, 0.9420, 0.7562, -1.0493, -0.8728, -0.9372],
    2050: [0.1761, 0.9160, 0.7300, -0.9722, -0.8277, -0.8839],
}
# The first rows of these files are the benchmark's training set, which the paper used.
FIRST_ROWS = {"banana": 400, "ringnorm": 400, "waveform": 400}
GRID = np.linspace(-4, 4, 8000)


def run_random_search(estimator, X, draws, rng):
    """The paper's search: log-uniform settings for standardised data, by V-fold test loss."""
    count, dimension = X.shape
    scale = X.std(axis=0)
    is_high_dimensional = dimension > 4
    max_l1 = 2 * count ** (0.5 - 2 / dimension if is_high_dimensional else 0.5)
    ranges = np.log([[0.1, 1.1, 0.001], [1 if is_high_dimensional else 0.5, max_l1, 0.1]])
    folds = list(KFold(2 if count > 1000 else 3, shuffle=True, random_state=0).split(X))

    def build_model(bandwidth, l1_bound, jitter):
        if estimator is not FixedBandwidthKDE:
            return estimator([bandwidth * scale])
        return estimator([bandwidth * scale], l1_bound, [jitter * scale])

    def compute_loss(settings):
        try:
            return sum(
                build_model(*settings).fit(X[train]).l2_loss(X[test]) for train, test in folds
            )
        except ValueError:  # in many columns, a narrow kernel reaches no other row
            return np.inf

    return build_model(*min(np.exp(rng.uniform(*ranges, (draws, 3))), key=compute_loss)).fit(X)


def fit_by_rule(X):
    return [estimator(tuning="rule").fit(X) for estimator in ESTIMATORS.values()]


def compute_sup_error(model, density):
    return np.abs(model.signed_pdf(GRID) - density.pdf(GRID)).max()


def format_cells(runs, paper):
    """Our mean and standard deviation over the runs, with the paper's figure in brackets."""
    notes = [f" [{value:.3g}]" for value in paper] + [""] * (len(runs[0]) - len(paper))
    parts = zip(np.mean(runs, axis=0), np.std(runs, axis=0), notes, strict=True)
    return [f"{mean:.3g} ± {std:.1g}{note}" for mean, std, note in parts]


def load_rows(name, seed):
    """1,000 draws, or a standardised real data set in a random order, or None if it is absent."""
    if name in PAPER_SUP:
        return make_density(name).sample(1000, seed)
    if (frame := real_data(name)) is None:
        return None
    X = frame.drop(columns="label").to_numpy(float)[: FIRST_ROWS.get(name)]
    return np.random.default_rng(seed).permutation((X - X.mean(axis=0)) / X.std(axis=0))


def make_table_1(seeds, draws):
    labels = [f"{name}, {method}" for method in ("rule", "search") for name in ESTIMATORS]
    header = ["Data", *labels, "SharpDensity"]
    losses = Table("Table 1: test loss", header)
    errors = Table("Table 1: sup error", header)
    for name in PAPER_LOSS:
        loss_runs = []
        error_runs = []
        for seed in range(seeds):
            if (X := load_rows(name, seed)) is None:
                break
            train, test = np.split(X, [len(X) * 4 // 5])
            rng = np.random.default_rng(seed)
            searched = [run_random_search(each, train, draws, rng) for each in ESTIMATORS.values()]
            models = [*fit_by_rule(train), *searched, SharpDensity().fit(train)]
            loss_runs.append([model.l2_loss(test) for model in models])
            if name in PAPER_SUP:
                error_runs.append(
                    [compute_sup_error(model, make_density(name)) for model in models]
                )
        for table, runs, paper in (
            (losses, loss_runs, PAPER_LOSS),
            (errors, error_runs, PAPER_SUP),
        ):
            if runs:
                table.add(name, *format_cells(runs, paper[name]))
    return losses, errors


def make_table_2(seeds):
    density = make_density("bimodal")
    header = ["Rows", *ESTIMATORS, "SharpDensity"]
    errors = Table("Table 2: sup error", header)
    losses = Table("Table 2: test loss", header)
    for count, paper in PAPER_BY_SIZE.items():
        error_runs = []
        loss_runs = []
        for seed in range(seeds):
            train, test = np.split(density.sample(count, seed), [count * 4 // 5])
            models = [*fit_by_rule(train), SharpDensity().fit(train)]
            error_runs.append([compute_sup_error(model, density) for model in models])
            loss_runs.append([model.l2_loss(test) for model in models])
        errors.add(count, *format_cells(error_runs, paper[:3]))
        losses.add(count, *format_cells(loss_runs, paper[3:]))
    return errors, losses


def measure_convergence(title, name, models, sizes, seeds):
    density = make_density(name)
    errors = []
    table = Table(f"Integrated squared error, {title}", ["Rows", *models])
    for count in sizes:
        samples = [density.sample(count, seed) for seed in range(seeds)]
        residuals = [
            [m.fit(X).signed_pdf(GRID) - density.pdf(GRID) for X in samples]
            for m in models.values()
        ]
        errors.append(np.trapezoid(np.square(residuals), GRID).mean(axis=1))
        table.add(count, *errors[-1])
    table.add("Power of n", *np.polyfit(np.log(sizes), np.log(errors), 1)[0])
    return table


def save_bimodal_figure(path):
    density = make_density("bimodal")
    x = np.linspace(-0.8, 2.3, 1000)
    X = density.sample(800, 0)
    models = dict(
        zip([*ESTIMATORS, "SharpDensity"], [*fit_by_rule(X), SharpDensity().fit(X)], strict=True)
    )
    figure = Figure(figsize=(7, 5), layout="constrained")
    curves, weights = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    curves.fill_between(x, density.pdf(x), color="0.88", label="true density")
    for name, model in models.items():
        curves.plot(x, model.signed_pdf(x), label=name, linewidth=1.2)
    curves.legend(frameon=False)
    curves.set_ylabel("density")
    weights.stem(
        models["fbKDE"].centers_[:, 0], models["fbKDE"].weights_, basefmt="0.6", markerfmt="."
    )
    weights.set(xlabel="x", ylabel="fbKDE weights")
    figure.savefig(path, dpi=100)


def run(quick):
    save_bimodal_figure(RESULTS / "density-bimodal.png")
    yield from make_table_1(*((2, 3) if quick else (4, 100)))
    yield from make_table_2(2 if quick else 20)
    sizes = 10 ** np.arange(2, 5 if quick else 7)
    seeds = 2 if quick else 5
    gaussian = {"fbKDE": FixedBandwidthKDE(0.15, tuning="rule"), "KDE": StandardKDE(0.15)}
    box = {"fbKDE": FixedBandwidthKDE(0.25, 4, kernel="box", bounds=[(0, 1)])}
    box["KDE"] = StandardKDE(0.25 / np.sqrt(3), bounds=[(0, 1)])
    for title, name, models in (
        ("Gaussian kernel of bandwidth 0.15 on the bimodal density", "bimodal", gaussian),
        ("box kernel of bandwidth 0.25 on the tent density", "tent", box),
    ):
        yield measure_convergence(
            title, name, models | {"SharpDensity": SharpDensity()}, sizes.tolist(), seeds
        )
