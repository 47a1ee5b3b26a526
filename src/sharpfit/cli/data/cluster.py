"""The training rows of a directory of Parquet files, which stay on a cluster."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sharpfit._core import progress
from sharpfit._core.cluster import regroup_on_cluster
from sharpfit.cli.data.directory import ClusterSource
from sharpfit.cli.data.source import Source
from sharpfit.cli.data.training import Batch, Partition, TrainingSet, concatenate_batches, fit_batch
from sharpfit.tables.table import Table, make_unique_name

_TASKS_PER_THREAD = 4
_MAX_ROWS_PER_TASK = 2_000_000  # small groups share a task up to this size


def create_training_set(source: Source, *arguments: Any) -> TrainingSet:
    """Return the training set that suits `source`, with the other arguments of `TrainingSet`."""
    training_class = ClusterTrainingSet if isinstance(source, ClusterSource) else TrainingSet
    return training_class(source, *arguments)


class ClusterTrainingSet(TrainingSet):
    """A training set with one partition for each file, which a worker reads when it is needed."""

    _source: ClusterSource

    def _load_partitions(self, build_partition: Callable[[Table], Partition]) -> None:
        self._build_partition = build_partition

    def _bind_partition[Result](self, function: Callable[..., Result]) -> Callable[..., Result]:
        """Turn a function of a `Partition` into a picklable function of a `Table`."""
        return partial(_call_on_partition, self._build_partition, function)

    def map[Result](
        self, function: Callable[..., Result], *partition_arguments: Iterable[Any]
    ) -> Iterator[Result]:
        return self._source.map(self._bind_partition(function), *partition_arguments)

    def fit(self, estimator: Any, supports_dask: bool = False, **shared: Any) -> Any:
        if self.by is not None:
            return self._fit_groups(estimator, self.by, shared)
        if not supports_dask:
            return super().fit(estimator, **shared)
        self.is_streamed = True
        return self._fit_dask_frame(estimator)

    def _fit_dask_frame(self, estimator: Any) -> Any:
        import dask.dataframe as dd

        empty_table = self._source.preview.filter_rows(np.zeros(len(self._source.preview), bool))
        X, arguments = self._build_partition(empty_table).batch
        weight_name = make_unique_name("weight", X.columns)
        tasks = self._source.make_tasks(self._bind_partition(partial(_append_weights, weight_name)))
        frame = dd.from_map(*tasks, meta=X.assign(**{weight_name: 1.0}))
        return estimator.fit(
            frame[list(X.columns)], sample_weight=frame[weight_name] if arguments else None
        )

    def _fit_groups(self, estimator: Any, by: str, shared: dict[str, Any]) -> Any:
        from sharpfit.grouped import GroupedModel

        sizes = pd.Series(self.group_sizes).sort_index()
        task_count = _TASKS_PER_THREAD * self._source.thread_count
        rows_per_task = min(_MAX_ROWS_PER_TASK, -(-self.used_row_count // task_count))
        group_tasks = ((sizes.cumsum() - sizes) // rows_per_task).to_dict()
        file_tasks = [
            {name: group_tasks[name] for name in groups} for groups in self._partition_groups
        ]
        files_by_task = defaultdict(list)
        for file_index, tasks in enumerate(file_tasks):
            for task in set(tasks.values()):
                files_by_task[task].append(file_index)
        split_file = self._bind_partition(partial(_split_by_task, by))
        run_task, files = self._source.make_tasks(split_file, self._offsets[:-1], file_tasks)
        fit_task = partial(_fit_batches, estimator, by, shared)
        results = []
        with progress.track_steps("Fitting groups", len(files_by_task)) as advance:
            for result in regroup_on_cluster(
                self._source.client, run_task, files, fit_task, files_by_task
            ):
                advance()
                results.append(result)
        return GroupedModel.joined(results)


def _call_on_partition[Result](
    build_partition: Callable[[Table], Partition],
    function: Callable[..., Result],
    table: Table,
    *arguments: Any,
) -> Result:
    return function(build_partition(table), *arguments)


def _append_weights(name: str, partition: Partition) -> pd.DataFrame:
    X, arguments = partition.batch
    return X.assign(**{name: arguments.get("sample_weight", 1.0)})


def _split_by_task(
    by: str, partition: Partition, offset: int, group_tasks: dict[str, int]
) -> dict[int, Batch]:
    """Return each task's rows, indexed by their positions among all the used rows."""
    X, arguments = partition.batch
    indexed = Batch(X.set_axis(pd.RangeIndex(offset, offset + len(X))), arguments)
    rows_by_task = X.groupby(X[by].map(group_tasks).to_numpy()).indices
    return {task: indexed.take_rows(rows) for task, rows in rows_by_task.items()}


def _fit_batches(
    estimator: Any, by: str, shared: dict[str, Any], batches: list[Batch]
) -> tuple[Any, np.ndarray]:
    batch = concatenate_batches(batches)
    return fit_batch(estimator, by, batch, shared), batch.X.index.to_numpy()
