import dataclasses
import hashlib
import json
import pickle
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import sharpfit
from sharpfit.persistence.schemas import SCHEMAS
from tests.models.write import (
    ESTIMATORS,
    compute_answers,
    compute_details,
    fit_example,
    make_example_rows,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def saved(path):
    X, y = make_example_rows()
    sharpfit.save(sharpfit.KNNFusedLasso(3, 0.5).fit(X[["a", "b"]], y), path)
    return path


def rewrite_file(path, edit, sign=True):
    """Apply `edit` to the description and arrays; with `sign`, renew the checksum."""
    with np.load(path) as archive:
        members = dict(archive)
    checksum = members.pop("checksum")
    description = json.loads(members["description"].tobytes())
    edit(description, members)
    members["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    np.savez(path, **members, checksum=compute_documented_checksum(members) if sign else checksum)


def compute_documented_checksum(members):
    digest = hashlib.sha256()
    for name, array in sorted(members.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode() + array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def test_splitter_parameter_is_saved_as_its_repr(path):
    X, y = make_example_rows()
    model = sharpfit.KNNFusedLasso(np.int64(4), np.array([0.1, 1]), cv=KFold(2)).fit(X[["a"]], y)
    sharpfit.save(model, path)
    loaded = sharpfit.load(path)
    assert loaded.cv == repr(KFold(2))
    np.testing.assert_array_equal(loaded.predict(X[["a"]]), model.predict(X[["a"]]))


def test_fitted_template_is_saved_without_its_state(path):
    X, y = make_example_rows()
    template = sharpfit.KNNFusedLasso(3, 0.5).fit(X[["b"]], y)
    sharpfit.save(sharpfit.GroupedModel(template, "g").fit(X[["a"]].assign(g=1), y), path)
    assert vars(sharpfit.load(path).estimator) == vars(sharpfit.KNNFusedLasso(3, 0.5))


def test_failed_save_keeps_the_existing_file(saved):
    before = saved.read_bytes()
    invalid = sharpfit.load(saved)
    invalid.alpha_ = object()
    for model, error in ((Ridge(), "own estimators"), (invalid, "alpha_ must be a number")):
        with pytest.raises(ValueError, match=error):
            sharpfit.save(model, saved)
    with pytest.raises(NotFittedError):
        sharpfit.save(sharpfit.SharpDensity(), saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_dates_and_durations_in_parameters_survive_a_refit(path):
    days = np.random.default_rng(0).uniform(0, 30, (2, 60))
    X = pd.DataFrame(
        {"day": pd.to_datetime(days[0], unit="D"), "lag": pd.to_timedelta(days[1], "D")}
    )
    bounds = {"day": (pd.Timestamp("1970-01-01"), np.datetime64("1970-02-01", "ns"))}
    model = sharpfit.SharpDensity(bounds=bounds, periods={"lag": pd.Timedelta("7D")}).fit(X)
    sharpfit.save(model, path)
    np.testing.assert_array_equal(sharpfit.load(path).fit(X).pdf(X), model.pdf(X))


def test_corrupt_file_is_rejected_or_gives_equal_results(saved):
    X = make_example_rows()[0][["a", "b"]]
    content = saved.read_bytes()
    expected = sharpfit.load(saved).predict(X)
    refusals = 0
    for position in np.random.default_rng(0).integers(len(content), size=150):
        flipped = bytearray(content)
        flipped[position] ^= 0xFF
        for damaged in (flipped, content[:position]):
            saved.write_bytes(damaged)
            try:
                np.testing.assert_array_equal(sharpfit.load(saved).predict(X), expected)
            except ValueError as error:
                refusals += str(saved) in str(error)
    assert refusals > 270


def test_an_edited_array_fails_the_checksum(saved):
    rewrite_file(
        saved, lambda _, members: members.update(array_0=members["array_0"][1:]), sign=False
    )
    with pytest.raises(ValueError, match="checksum"):
        sharpfit.load(saved)


@pytest.mark.parametrize("name", ["knn", "radius", "sharp", "density", "fixed"])
@pytest.mark.parametrize(
    "modify",
    [
        lambda array: array[:-1],
        lambda array: np.full_like(array, 10**9),
        lambda array: array.astype("f4"),
    ],
    ids=["shorter", "huge", "retyped"],
)
def test_modified_array_never_crashes_compiled_code(path, name, modify):
    model, X = fit_example(name)
    sharpfit.save(model, path)
    content = path.read_bytes()
    with np.load(path) as archive:
        keys = [key for key in archive if "array" in key and archive[key].dtype.str[1:] in "i4i8f8"]
    for key in keys:
        path.write_bytes(content)
        rewrite_file(path, lambda _, members, key=key: members.update({key: modify(members[key])}))
        try:
            model = sharpfit.load(path)
        except ValueError as error:
            assert "is damaged" in str(error)  # noqa: PT017
        else:
            with np.errstate(all="ignore"):
                assert len(compute_answers(model, X)) == len(X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "Upgrade sharpfit"),
        ({"format": "other"}, "not a sharpfit model"),
        ({"model": 5}, "holds no estimator"),
        (
            {"model": {"estimator": {"class": "Popen", "attributes": {}, "parameters": {}}}},
            "not a record type",
        ),
        ({"model": {"state": {"class": "Path", "fields": {}}}}, "not a record type"),
        ({"model": {"pickle": ""}}, "unknown type"),
    ],
)
def test_only_sharpfits_own_classes_are_built(saved, change, message):
    rewrite_file(saved, lambda description, _: description.update(change))
    with pytest.raises(ValueError, match=message):
        sharpfit.load(saved)


def test_a_pickle_is_never_opened(path):
    path.write_bytes(pickle.dumps(Ridge()))
    with pytest.raises(ValueError, match="not a sharpfit model"):
        sharpfit.load(path)
    np.savez(path, description=np.array([Ridge()], dtype=object))
    with pytest.raises(ValueError, match="allow_pickle"):
        sharpfit.load(path)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_loaded_model_equals_the_saved_one(path, name):
    model, X = fit_example(name)
    sharpfit.save(model, path)
    loaded = sharpfit.load(path)
    assert repr(loaded) == repr(model)
    assert loaded.__getstate__().keys() == model.__getstate__().keys()
    np.testing.assert_array_equal(compute_answers(loaded, X), compute_answers(model, X))
    np.testing.assert_equal(compute_details(loaded, X), compute_details(model, X))


def test_checksum_follows_the_documented_formula(saved):
    with np.load(saved) as archive:
        members = dict(archive)
    np.testing.assert_array_equal(members.pop("checksum"), compute_documented_checksum(members))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda fields: fields.pop("model_"), "lacks the field 'model_'"),
        (lambda fields: fields.update(predict=1), "unknown field 'predict'"),
        (lambda fields: fields.update(alpha_="1"), "alpha_ must be a number"),
        (lambda fields: fields.update(n_features_in_=3), "wrong length"),
    ],
)
def test_estimator_fields_are_validated(saved, edit, message):
    rewrite_file(saved, lambda content, _: edit(content["model"]["estimator"]["attributes"]))
    with pytest.raises(ValueError, match=message):
        sharpfit.load(saved)


def test_model_with_a_metadata_request_is_saved(saved):
    model = sharpfit.load(saved)
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True)
    sharpfit.save(model, saved)
    np.testing.assert_array_equal(sharpfit.load(saved).fitted_values_, model.fitted_values_)


@pytest.mark.parametrize("type_name", SCHEMAS)
def test_schema_lists_every_dataclass_field(type_name):
    schema = SCHEMAS[type_name]
    model_class = resolve_name(schema.class_path)
    assert schema.class_path == f"{model_class.__module__}:{model_class.__qualname__}"
    if dataclasses.is_dataclass(model_class):
        expected = {field.name for field in dataclasses.fields(model_class) if field.init}
        assert {schema.attributes.get(name, name) for name in schema.fields} == expected
