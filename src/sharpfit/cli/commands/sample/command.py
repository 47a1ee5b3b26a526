"""Executes `sharpfit sample`."""

import pandas as pd

from sharpfit._core.memory import check_memory
from sharpfit._protocols import DensityEstimator, Grouped, HasFeatureNames, get_estimators
from sharpfit.cli.commands.density.given import condition_model, parse_given
from sharpfit.cli.commands.sample.options import SampleOptions
from sharpfit.cli.options import has_suffix
from sharpfit.cli.results.outputs import open_outputs
from sharpfit.cli.schema.model_columns import ModelColumns
from sharpfit.cli.schema.selection import find_model_column
from sharpfit.storage import load_with_metadata
from sharpfit.tables.parsing.columns import restore_dates
from sharpfit.tables.readers.content import STANDARD_STREAM
from sharpfit.tables.table import create_table
from sharpfit.tables.writers.vector import VECTOR_FORMATS

_BYTES_PER_CELL = 40


def run_sample(options: SampleOptions) -> None:
    paths = {"--output": options.output or STANDARD_STREAM}
    with open_outputs(paths, [options.model], options.json) as outputs:
        model, metadata = load_with_metadata(options.model)
        if not isinstance(estimator := get_estimators(model)[0], DensityEstimator):
            name = type(estimator).__name__
            raise ValueError(f"{options.model} holds a {name}; only a density can be sampled.")
        outputs.check_row_count(options.rows)
        required_bytes = options.rows * model.n_features_in_ * _BYTES_PER_CELL
        check_memory(required_bytes, f"Drawing {options.rows:,} rows", "Give a smaller --rows.")
        columns = ModelColumns({f"x{index}": "number" for index in range(model.n_features_in_)})
        if isinstance(model, HasFeatureNames):
            columns = ModelColumns.from_model(model, metadata)
        if options.given:
            if isinstance(model, Grouped):
                raise ValueError("--given does not apply to a model with groups.")
            model, columns = condition_model(model, columns, parse_given(options.given, columns))
        names = [find_model_column(it, columns.kinds, "--columns") for it in options.columns]
        names = names or list(columns.kinds)
        has_map = columns.map and set(columns.map.names) <= set(names)
        if has_suffix(options.output, VECTOR_FORMATS) and not has_map:
            raise ValueError(
                f"--output {options.output} needs both coordinates of a map; the draws have the "
                f"columns {', '.join(names)}."
            )
        samples = pd.DataFrame(model.sample(options.rows, random_state=options.seed))
        samples = restore_dates(samples.set_axis(list(columns.kinds), axis=1), columns.kinds)
        outputs.map_columns = columns.map
        outputs.write_table("--output", [create_table(samples[names])])
        outputs.summary["rows"] = options.rows
