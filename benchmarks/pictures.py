"""Renews the pictures and the printed output in the docs: python -m benchmarks.pictures"""

import io
import re
import shlex
import shutil
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.ensemble import RandomForestRegressor

from benchmarks.measure import DATA
from sharpfit import SharpDensity, SharpRegressor, StandardKDE
from sharpfit.cli.app import run
from sharpfit.datasets import make_density
from sharpfit.plot.display import BLUE, ORANGE

DOCS = Path(__file__).resolve().parents[1] / "docs"
IMAGES = DOCS / "images"
WIDTH = 1100
COMMANDS_AND_OUTPUT = re.compile(r"(```sh\n[^`]*```\n)(\n```text\n[^`]*```\n)?")


def save_reduced_copy(source, name):
    """Save a narrower copy with a palette, which keeps the repository small."""
    image = Image.open(source).convert("RGB")
    image.thumbnail((WIDTH, 2 * WIDTH), Image.Resampling.LANCZOS)
    image.quantize(256, Image.Quantize.MEDIANCUT).save(IMAGES / name, optimize=True)


def save_figure(figure, name):
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=WIDTH / figure.get_figwidth())
    save_reduced_copy(stream, name)


def compute_true_mean(X):
    """Return a step along a sine curve plus a step on a disk."""
    east, north = X.T
    is_above_curve = north > 0.45 + 0.15 * np.sin(6 * east)
    return is_above_curve + 1.0 * (np.hypot(east - 0.68, north - 0.75) < 0.16)


def draw_regression_picture():
    generator = np.random.default_rng(0)
    X = generator.random((10_000, 2))
    y = compute_true_mean(X) + generator.normal(0, 0.5, len(X))
    forests = (
        RandomForestRegressor(
            200, min_samples_leaf=leaf, max_features=features, oob_score=True, random_state=0
        ).fit(X, y)
        for leaf in (5, 10, 20, 40)
        for features in (1, 2)
    )
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 300)] * 2), axis=-1).reshape(-1, 2)
    fits = {
        "tuned random forest": max(forests, key=lambda forest: forest.oob_score_).predict(grid),
        "SharpRegressor()": SharpRegressor().fit(X, y).predict(grid),
    }
    figure = Figure(figsize=(10, 3.65), layout="constrained")
    data, *others = figure.subplots(1, 3)
    scale = {"vmin": -0.25, "vmax": 2.25}
    data.scatter(*X.T, c=y, s=6, linewidths=0, **scale)
    data.set_title("10,000 noisy points")
    for ax, (name, fit) in zip(others, fits.items(), strict=True):
        ax.imshow(fit.reshape(300, 300), origin="lower", extent=(0, 1, 0, 1), **scale)
        ax.set_title(f"{name}: MSE {np.mean((fit - compute_true_mean(grid)) ** 2):.4f}")
    for ax in (data, *others):
        ax.set(xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[], aspect=1)
    save_figure(figure, "regression.png")


def draw_density_picture():
    distribution = make_density("peak_on_slope")
    X = distribution.sample(5000, 0)
    x = np.linspace(*np.quantile(X, [0, 0.995]) + np.array([-0.5, 0]), 2000)
    truth = distribution.pdf(x[:, None])
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    fits = (
        ("cross-validated KDE", StandardKDE(), ORANGE),
        ("SharpDensity()", SharpDensity(), BLUE),
    )
    for ax, (name, estimator, color) in zip(figure.subplots(1, 2, sharey=True), fits, strict=True):
        estimate = estimator.fit(X).pdf(x)
        ax.fill_between(x, truth, color="0.85", linewidth=0, label="true density")
        ax.plot(x, estimate, color=color, linewidth=1.3, label="estimate from 5,000 points")
        ax.set_title(f"{name}: ISE {np.trapezoid((estimate - truth) ** 2, x):.5f}")
        ax.set(xlim=(x[0], x[-1]), ylim=(0, 1.05 * truth.max()))
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False)
    save_figure(figure, "density.png")


def refresh_page(page):
    """Run a page's commands, and update the output and the figures that it shows."""

    def run_commands(match):
        printed = io.StringIO()
        with redirect_stdout(printed):
            for line in re.findall(r"^sharpfit (.*)", match[1].replace("\\\n", " "), re.MULTILINE):
                if run(shlex.split(line)):
                    raise RuntimeError(f"{page.name}: sharpfit {line} failed")
        return f"{match[1]}\n```text\n{printed.getvalue()}```\n" if match[2] else match[0]

    text = page.read_text(encoding="utf-8")
    with TemporaryDirectory() as directory, chdir(directory):
        for name in set(re.findall(r"\w+\.csv", text)):
            if (DATA / name).exists():
                shutil.copy(DATA / name, name)
        page.write_text(COMMANDS_AND_OUTPUT.sub(run_commands, text), encoding="utf-8")
        for name in re.findall(r"\(images/(.*?)\)", text):
            save_reduced_copy(name, name)


def main():
    IMAGES.mkdir(exist_ok=True)
    draw_regression_picture()
    draw_density_picture()
    refresh_page(DOCS / "getting-started.md")
    if DATA.exists():
        for page in sorted(DOCS.glob("example-*.md")):
            refresh_page(page)


if __name__ == "__main__":
    main()
