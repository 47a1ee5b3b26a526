import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sharpfit.cli.data import directory, source
from sharpfit.cli.data.training import Batch, TrainingSet
from tests.cluster import cluster, kill_one_worker  # noqa: F401


@pytest.fixture
def client(cluster):  # noqa: F811
    return cluster


@pytest.fixture
def run_on_cluster(run_command, client):
    return lambda line, **expected: run_command(
        f"{line} --scheduler {client.scheduler.address}", **expected
    )


@pytest.fixture
def parts(run_command):
    """A directory with one partition for each of ten cities, and a few gaps."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"city": rng.integers(10, size=3000), "x": rng.normal(size=3000)})
    table["y"] = table["city"] * (table["x"] > 0) + rng.normal(size=3000)
    table["w"] = rng.integers(1, 4, 3000)
    table.loc[::500, "y"] = np.nan
    table.to_parquet("parts", partition_cols=["city"])
    return table


def have_equal_bytes(*names):
    return len({Path(name).read_bytes() for name in names}) == 1


def have_equal_checksums(*names):
    checksums = set()
    for name in names:
        with np.load(name) as archive:
            checksums.add(archive["checksum"].tobytes())
    return len(checksums) == 1


@pytest.fixture
def heterogeneous_parts(run_command, parts):
    """Files that share their cities, and none of which alone shows what the columns hold."""
    Path("uneven").mkdir()
    table = parts.assign(shop=parts.index % 7, kind=np.where(parts["x"] > 1, "big", "small"))
    table["price"] = [f"{1000 + row:,}" for row in table.index]
    table.loc[2000:, "price"] += ".5"
    partitions = [table[:40].drop(columns="x"), table[:0], table[40:50].assign(y=None)]
    partitions += [table[50:2000].astype({"w": float}), table[2000:]]
    for number, partition in enumerate(partitions):
        partition.to_parquet(f"uneven/{number}.parquet", index=False)


@pytest.mark.parametrize("task", ["call", "getitem", "fit_batches"])
def test_grouped_fit_matches_local_after_a_worker_is_killed(
    run_command, run_on_cluster, client, parts, tmp_path, task
):
    fit = "regress parts --target y --features x --by city --method knn --neighbors 5"
    run_command(f"{fit} -o local.csv --model local.npz")
    with kill_one_worker(client, tmp_path, task_number=2, key_substring=task):
        run_on_cluster(f"{fit} -o cluster.csv --model cluster.npz")
    assert have_equal_bytes("local.csv", "cluster.csv")
    assert have_equal_checksums("local.npz", "cluster.npz")


def test_single_file_fit_and_predict_tolerate_a_killed_worker(
    run_command, run_on_cluster, client, parts, tmp_path
):
    parts.to_csv("whole.csv", index=False)
    fit = "regress whole.csv --target y --features x --by city --method knn --neighbors 5"
    run_command(f"{fit} --model local.npz")
    with kill_one_worker(client, tmp_path):
        run_on_cluster(f"{fit} --model cluster.npz")
    assert have_equal_checksums("local.npz", "cluster.npz")
    run_command("predict local.npz parts -o local.csv")
    with kill_one_worker(client, tmp_path, task_number=15):
        summary = run_on_cluster("predict local.npz parts -o cluster.csv --json").summary
    assert have_equal_bytes("local.csv", "cluster.csv")
    assert summary["rows_predicted"] == len(parts)


@pytest.mark.parametrize(
    "fit",
    [
        "regress uneven --target y --by city --min-group-rows 305 --weights w --fold-by shop"
        " --folds 2",
        "regress uneven --target y --features x,price --covariates kind --trend linear --folds 2",
        "density uneven --columns y --by city --weights w",
        "density uneven --columns price --by kind --grid 20",
        "density uneven --columns x --method standard",
    ],
)
def test_heterogeneous_files_match_local(run_command, run_on_cluster, heterogeneous_parts, fit):
    results = "--json -o {0}.parquet --model {0}.npz --plot {0}.png"
    local_summary = run_command(f"{fit} {results.format('local')}").summary
    cluster_summary = run_on_cluster(f"{fit} {results.format('cluster')}").summary
    assert cluster_summary.pop("cv_r2", 0) == pytest.approx(local_summary.pop("cv_r2", 0))
    assert cluster_summary | {"written": None} == local_summary | {"written": None}
    pd.testing.assert_frame_equal(
        pd.read_parquet("cluster.parquet"), pd.read_parquet("local.parquet")
    )
    assert have_equal_checksums("local.npz", "cluster.npz")
    assert have_equal_bytes("local.png", "cluster.png")


@pytest.mark.parametrize("fit", ["regress parts --target y --method knn", "density parts"])
def test_grouped_rows_are_not_loaded_by_the_client(run_on_cluster, parts, monkeypatch, fit):
    # The workers are other processes, which keep these functions.
    monkeypatch.delattr(directory, "read_part")
    monkeypatch.delattr(Batch, "take_rows")
    monkeypatch.delattr(TrainingSet, "collect")
    summary = run_on_cluster(f"{fit} --by city --json -o out.csv").summary
    assert {int(city): group["rows"] for city, group in summary["groups"].items()} == (
        parts.dropna()["city"].value_counts().to_dict()
    )


@pytest.mark.parametrize("options", ["--weights w", "--method fixed"])
def test_partitioned_density_fit_matches_local(run_command, run_on_cluster, parts, options):
    fit = f"density parts --columns y {options} --json"
    local_summary = run_command(f"{fit} -o local.parquet").summary
    cluster_summary = run_on_cluster(f"{fit} -o cluster.parquet --plot cluster.png").summary
    assert cluster_summary["left_out"] == local_summary["left_out"] == {"no y": 6}
    expected = pd.read_parquet("local.parquet")
    actual = pd.read_parquet("cluster.parquet")
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-5)


def test_density_fit_tolerates_a_killed_worker(run_on_cluster, client, parts, tmp_path):
    fit = "density parts --columns y --grid 50"
    run_on_cluster(f"{fit} -o reference.csv")
    with kill_one_worker(client, tmp_path, task_number=30):
        run_on_cluster(f"{fit} -o killed.csv")
    assert have_equal_bytes("reference.csv", "killed.csv")


def test_column_projection_gives_the_local_model(run_command, run_on_cluster, heterogeneous_parts):
    fit = "regress uneven --target y --features price --by city --method knn --neighbors 5"
    run_command(f"{fit} --model local.npz -o local.csv")
    run_on_cluster(f"{fit} --model cluster.npz")
    assert have_equal_checksums("local.npz", "cluster.npz")


def test_group_spellings_and_missing_codes_span_files(run_command, run_on_cluster, parts):
    Path("mixed").mkdir()
    for index, town in enumerate(["LYON ", "Graz", "Lyon", "Lyon"]):
        rows = parts[index::4].assign(town=town).fillna(-999)
        rows.to_parquet(f"mixed/{index}.parquet", index=False)
    fit = "density mixed --columns y --by town --missing -999 --json"
    summary = run_on_cluster(fit).summary
    assert list(summary["groups"]) == ["Graz", "Lyon"]
    assert summary["left_out"] == {"no y": 6}
    assert summary == run_command(fit).summary


def test_invalid_cell_on_a_worker_is_reported_and_nothing_is_written(run_on_cluster, parts):
    pd.DataFrame({"x": [0.0, 1], "y": [1, np.inf], "w": 1}).to_parquet("parts/city=9/z.parquet")
    result = run_on_cluster("density parts --columns y -o out.csv", exit_code=1)
    assert "z.parquet, row 2, column 'y'" in result.stderr
    assert not Path("out.csv").exists()


def test_unreachable_scheduler_is_reported(run_failing_command, parts, monkeypatch):
    monkeypatch.setattr(source, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        assert f"No Dask scheduler answers at {address}" in run_failing_command(
            f"density parts --scheduler {address}"
        )
