"""The image is scikit-learn's grey flower photograph, 427 by 640, plus Gaussian noise of standard
deviation 0.1. scikit-image's `denoise_tv_chambolle` minimises the isotropic total variation, and we
minimise the anisotropic one, so the two objectives cannot be made equal. Instead each method is
compared with its own optimum: Chambolle's is estimated by 2,000 iterations, which favours it, and
its times are those of the fewest iterations, in steps of 40%, that come within 1% and 0.1% of that
optimum. Ours is exact. Times are on one thread.
"""

from functools import partial

import numpy as np
from sklearn.datasets import load_sample_image

from benchmarks.measure import Table, best_time
from sharpfit import fused_lasso
from sharpfit.fused.edges import make_grid_edges

PEERS = ("scikit-image",)


def compute_isotropic_objective(theta, image, alpha):
    rows = np.diff(theta, axis=0, append=theta[-1:])
    columns = np.diff(theta, axis=1, append=theta[:, -1:])
    return np.sum((theta - image) ** 2) / 2 + alpha * np.hypot(rows, columns).sum()


def time_chambolle(image, alpha):
    """Return the seconds with the default stopping rule, its excess, and those to 1% and 0.1%."""
    from skimage.restoration import denoise_tv_chambolle

    denoise = partial(denoise_tv_chambolle, image, alpha)
    optimum = compute_isotropic_objective(denoise(eps=0, max_num_iter=2000), image, alpha)
    seconds, theta = best_time(denoise)
    figures = [seconds * 1e3, compute_isotropic_objective(theta, image, alpha) / optimum - 1]
    count = 5
    for tolerance in (1e-2, 1e-3):
        while compute_isotropic_objective(theta, image, alpha) > optimum * (1 + tolerance):
            count = min(round(1.4 * count), 2000)
            seconds, theta = best_time(partial(denoise, eps=0, max_num_iter=count), 0.1)
        figures.append(seconds * 1e3)
    return figures


def run(quick):
    truth = load_sample_image("flower.jpg").mean(axis=2)[:: 1 + 2 * quick, :: 1 + 2 * quick] / 255
    image = truth + np.random.default_rng(7).normal(0, 0.1, truth.shape)
    edges = make_grid_edges(image.shape)
    fused_lasso(np.arange(4), make_grid_edges((2, 2)), 1)
    header = ["Chambolle's default, ms", "Its relative excess", "To 1%, ms", "To 0.1%, ms"]
    table = Table("Total variation denoising", ["alpha", "Ours, ms", *header])
    for alpha in (0.05, 0.1, 0.5):
        seconds, _ = best_time(partial(fused_lasso, image.ravel(), edges, alpha, n_jobs=1), 1.5)
        table.add(alpha, seconds * 1e3, *time_chambolle(image, alpha))
    yield table
