import io
import json
import zipfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ray_micro import ExpressionClassifier, InputError, load_model
from ray_micro.methods.registry import STEPS
from ray_micro.methods.steps import Classifier
from ray_micro.model.model import Model
from ray_micro.model.schema import FORMAT_VERSION, ROOT_TAG, SCHEMAS
from ray_micro.model.serialization import deserialize_model, serialize_model

# Each file was written, with its expected results, by released code. Never regenerate one.
STORED_DIRECTORY = Path(__file__).parent / "stored"
STORED_PATHS = sorted(STORED_DIRECTORY.glob("*.raymicro"))
# These samples are out of distribution or incomplete, so they follow the current transfer scores.
TRANSFER_ROWS = {"version2_adapted": [5, 6, 7, 9], "version2_platforms": [6, 7]}
METHODS = [f"snr+{name}" for name, step in STEPS.items() if issubclass(step, Classifier)]
METHODS += ["ensemble", "pca+knn", "lpp+svm", "kmeans-snr+pca+mlp", "pgso+svm"]


@pytest.fixture(scope="module")
def model_bytes(fit_model, simulate):
    return serialize_model(fit_model(*simulate(), "ttest+knn"))


def read_entries(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def replace_entry(data, entry_name, content):
    """Return the model file `data` with the entry `entry_name` set to `content`."""
    entries = read_entries(data) | {entry_name: content}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in entries:
            archive.writestr(name, entries[name])
    return buffer.getvalue()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_round_trips(simulate, tmp_path, method):
    X, y = simulate(n=30, genes=150, classes=3)
    estimator = ExpressionClassifier(method, config={"inner_folds": 2}, engine="local").fit(X, y)
    estimator.save(tmp_path / "model.raymicro")
    loaded_model = load_model(tmp_path)
    data = (tmp_path / "model.raymicro").read_bytes()
    assert_array_equal(loaded_model.predict_proba(X), estimator.predict_proba(X))
    assert serialize_model(loaded_model) == data
    assert loaded_model.fingerprint == estimator.model_.fingerprint


def test_round_trip_preserves_class_type(fit_model, simulate):
    X, y = simulate()
    model = fit_model(X, np.where(y == "A", 10, 2), "ridge")
    assert deserialize_model(serialize_model(model), "file").classes == [2, 10]


@pytest.mark.parametrize("path", STORED_PATHS, ids=lambda path: path.stem)
def test_stored_file_reproduces_recorded_predictions(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    stored_model = load_model(path)
    for model in (stored_model, deserialize_model(serialize_model(stored_model), "resaved")):
        predictions = model.classify(np.array(expected["values"], float))
        kept_mask = ~np.isin(np.arange(len(expected["status"])), TRANSFER_ROWS.get(path.stem, []))
        for key in {"status", "predicted"} & expected.keys():
            actual = np.array(getattr(predictions, key), object)
            assert_array_equal(actual[kept_mask], np.array(expected[key], object)[kept_mask])
        expected_probabilities = np.array(expected["probabilities"], float)[kept_mask]
        assert_allclose(predictions.probabilities[kept_mask], expected_probabilities, atol=1e-6)
        assert set(np.array(predictions.status)[~kept_mask]) <= {"uncertain", "unfamiliar"}


@pytest.mark.parametrize(
    "path", sorted(STORED_DIRECTORY.glob("version2*.raymicro")), ids=lambda path: path.stem
)
def test_resaving_version_2_file_preserves_every_array(path):
    entries = read_entries(path.read_bytes())
    del entries["model.json"]
    assert set(entries.values()) <= set(read_entries(serialize_model(load_model(path))).values())


def test_version_1_file_is_migrated_as_released_code_migrated_it():
    """Entries are compared, because compressed bytes depend on the zlib build."""
    data = serialize_model(load_model(STORED_DIRECTORY / "version1.raymicro"))
    expected = serialize_model(load_model(STORED_DIRECTORY / "version2_resaved_version1.raymicro"))
    assert read_entries(data) == read_entries(expected)


@pytest.mark.parametrize("version", SCHEMAS)
def test_stored_files_cover_every_tag_and_key(version):
    stored_keys = set()

    def record_keys(node):
        if node.keys() == {"type", "fields"}:
            stored_keys.add((node["type"], *sorted(node["fields"])))
        return node

    for path in STORED_DIRECTORY.glob(f"version{version}*.raymicro"):
        json.loads(read_entries(path.read_bytes())["model.json"], object_hook=record_keys)
    expected = {(tag, *sorted(schema.attributes)) for tag, schema in SCHEMAS[version].items()}
    # A version's files may omit a tag that it shares with the previous version.
    previous_schemas = SCHEMAS.get(version - 1, {})
    inherited = {(tag, *sorted(schema.attributes)) for tag, schema in previous_schemas.items()}
    assert expected - inherited <= stored_keys <= expected


def test_schema_covers_every_dataclass_field():
    for tag, schema in SCHEMAS[FORMAT_VERSION].items():
        stored_type = Model if tag == ROOT_TAG else schema.constructor
        assert set(schema.attributes.values()) == {field.name for field in fields(stored_type)}


@given(st.data())
def test_corruption_raises_input_error_or_has_no_effect(model_bytes, data):
    offset = data.draw(st.integers(2, len(model_bytes) - 1))
    with pytest.raises(InputError, match=r"short\.raymicro is truncated"):
        deserialize_model(model_bytes[:offset], "short.raymicro")
    corrupted = bytearray(model_bytes)
    corrupted[offset] ^= 255
    try:
        model = deserialize_model(bytes(corrupted), "file")
    except InputError:
        return
    assert serialize_model(model) == model_bytes


def test_newer_version_error_advises_upgrade(model_bytes):
    document = read_entries(model_bytes)["model.json"].replace(b'"version": 3', b'"version": 4')
    with pytest.raises(InputError, match=r"version 4.*Upgrade"):
        deserialize_model(replace_entry(model_bytes, "model.json", document), "new.raymicro")


@pytest.mark.parametrize("array", [np.array([{}], object), np.zeros(3), np.array([np.nan])])
def test_pickled_and_invalid_arrays_are_rejected(model_bytes, array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    with pytest.raises(InputError, match="damaged"):
        deserialize_model(replace_entry(model_bytes, "arrays/0.npy", buffer.getvalue()), "file")


def test_file_over_uncompressed_size_limit_is_rejected(model_bytes, monkeypatch):
    monkeypatch.setattr("ray_micro.model.archive.MAX_ARCHIVE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="exceeds the limit"):
        deserialize_model(replace_entry(model_bytes, "padding", bytes(2 << 20)), "large")
