"""A greedy search, in each family of components, for sparse mixtures that fit a histogram."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from sharpfit._core import progress
from sharpfit._core.threads import ThreadPool, get_thread_count
from sharpfit.density.config import UNIVARIATE, SearchEffort
from sharpfit.density.univariate.families import LAPLACE, Histogram
from sharpfit.density.univariate.proposals import (
    get_initial_shape,
    make_candidates,
    propose_additions,
    propose_removal,
)
from sharpfit.density.univariate.scoring import Penalties, run_fisher_scoring

# Earlier steps are shorter than the overhead of a thread.
_STEPS_WITHOUT_THREADS = 6


class Fit(NamedTuple):
    """A mixture of one family, and its penalised loss."""

    cost: float
    family: int
    components: np.ndarray


def search_mixtures(histogram: Histogram, is_heaped: bool, n_jobs: int | None) -> list[Fit]:
    """Return every fit that the searches visit. A family that falls far behind is pruned."""
    config = UNIVARIATE
    total = float(histogram.counts.sum())
    discount = math.log(total / 3) / math.log(config.full_penalty_rows / 3)
    penalties = Penalties(
        min(max(discount, 0.2), 1.0) * config.narrow_penalty,
        config.penalty_scale,
        config.skew_penalty,
        config.edge_penalty,
    )
    candidates = make_candidates(histogram, penalties.narrow, penalties.scale)
    effort = config.get_effort(total)
    # The residue of a dequantised heap resembles a Laplace peak.
    families = range(LAPLACE if is_heaped else LAPLACE + 1)
    searches = running = [_Search(histogram, penalties, family, effort) for family in families]
    threads = ThreadPool(min(get_thread_count(n_jobs), len(searches)))
    with threads, progress.track_steps("Adding components", UNIVARIATE.max_components) as advance:
        for step in itertools.count():
            if step >= effort.min_steps:
                running = [each for each in running if not _should_prune(each, searches)]
            if not running:
                break
            mixtures = [(each.family, each.components) for each in running]
            proposals = propose_additions(histogram, candidates, mixtures, effort.proposal_count)
            apply = threads.map if step >= _STEPS_WITHOUT_THREADS else map
            should_continue = apply(
                lambda task: task[0].run_step(task[1]), [*zip(running, proposals, strict=True)]
            )
            running = list(itertools.compress(running, should_continue))
            advance()
    return [fit for each in searches for fit in each.fits]


def _should_prune(search: _Search, searches: list[_Search]) -> bool:
    # Laplace components cover a long tail in fewer steps, so their early lead is no evidence.
    best = min(each.min_cost for each in searches if each.family != LAPLACE)
    if search.failure_count and search.min_cost >= best + search.effort.stalled_pruning_margin:
        return True
    if search.family == LAPLACE:
        return search.min_cost >= best + search.effort.laplace_pruning_margin
    # The expected loss of the true model is about 0.5 per bin.
    noise = len(search.histogram.counts) / 2
    return search.min_cost >= best + max(best - noise, 0) + search.effort.pruning_margin


class _Search:
    """The state of the search within one family."""

    def __init__(
        self, histogram: Histogram, penalties: Penalties, family: int, effort: SearchEffort
    ) -> None:
        self.effort = effort
        self.histogram = histogram
        self.penalties = penalties
        self.family = family
        cumulative = histogram.counts.cumsum()
        median = histogram.edges[cumulative.searchsorted(cumulative[-1] / 2)]
        start = np.array([[cumulative[-1], median, 1, get_initial_shape(family)]])
        self.fits = [self._refine_mixture(start, 4 * effort.refinement_steps)]
        self.min_cost, _, self.components = self.fits[0]
        self.failure_count = 0

    def _refine_mixture(self, components: np.ndarray, max_iter: int) -> Fit:
        loss = run_fisher_scoring(self.histogram, self.family, self.penalties, components, max_iter)
        penalty = UNIVARIATE.component_penalties[self.family] * len(components)
        return Fit(loss + penalty, self.family, components)

    def run_step(self, proposals: np.ndarray) -> bool:
        """Refine the best of `proposals`, then remove components while that sets a new minimum.

        Returns whether the search should continue.
        """
        effort = self.effort
        fits = [self._refine_mixture(proposal, effort.screening_steps) for proposal in proposals]
        fits.sort(key=lambda fit: fit.cost)
        current = fits[0] = self._refine_mixture(fits[0].components, effort.refinement_steps)
        while len(current.components) >= effort.min_removal_size:
            proposal = propose_removal(self.histogram, self.family, current.components)
            fits.append(self._refine_mixture(proposal, effort.screening_steps))
            if fits[-1].cost > min(current.cost, self.min_cost - UNIVARIATE.min_removal_gain):
                break
            current = fits[-1]
        self.fits += fits
        self.components = current.components
        self.failure_count = 0 if current.cost < self.min_cost else self.failure_count + 1
        self.min_cost = min(self.min_cost, current.cost)
        return (
            self.failure_count < UNIVARIATE.n_iter_no_change
            and len(self.components) < UNIVARIATE.max_components
        )
