"""The parts of a summary that `regress` and `density` share."""

from collections.abc import Callable
from typing import Any

from sharpfit.cli.data.training import TrainingSet
from sharpfit.cli.results.messages import Summary


def summarize_rows(training: TrainingSet) -> Summary:
    """Count the rows that were read, fitted and excluded."""
    return {
        "rows": training.row_count,
        "rows_fitted": training.used_row_count,
        "left_out": training.excluded_counts,
    }


def summarize_estimators(model: Any, by: str | None, describe: Callable[[Any], Summary]) -> Summary:
    """Apply `describe` to `model` or, with the group column `by`, to each group's estimator."""
    if by is None:
        return describe(model)
    groups = {
        name: {"rows": model.group_sizes_[name], **describe(estimator)}
        for name, estimator in model.models_.items()
    }
    return {"by": by, "groups": groups}
