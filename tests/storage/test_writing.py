import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_micro import storage
from ray_micro.errors import InputError

OLD_FILES = {"model": b"old", "stale.tsv": b"old", "knn/folds.tsv": b"old"}
NEW_FILES = {"model": b"new", "svm/folds.tsv": b"new"}
MARKER_FILES = {
    "train": "model.raymicro",
    "compare": "comparison.tsv",
    "predict": "predictions.tsv",
}
FILE_SETS = st.dictionaries(
    st.sampled_from(["a", "b.tsv", "c/a", "c/d/e", "é f"]), st.binary(), min_size=1
)
KILL_AT_STEP_SCRIPT = f"""
import itertools, os, signal, sys
from ray_micro import storage
steps = itertools.count()
def kill_at_step(event, _):
    if event.startswith(("open", "os.", "ctypes.")) and next(steps) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_at_step)
storage.OutputDirectory(sys.argv[1], "train", overwrite=True).write_files({NEW_FILES})
"""


def write_run(directory, files, command="train", **options):
    storage.OutputDirectory(directory, command, **options).write_files(files)


def read_visible_files(directory):
    paths = {str(path.relative_to(directory)): path for path in Path(directory).rglob("*")}
    return {
        name: path.read_bytes()
        for name, path in paths.items()
        if path.is_file() and not name.startswith(".")
    }


def create_aliases(path):
    """Return `path` and five equivalent locations. Links are created in its grandparent."""
    root = path.parents[1]
    (root / "symlink").symlink_to(path)
    (root / "parent_symlink").symlink_to(path.parent)
    (root / "hardlink").hardlink_to(path)
    links = [root / "symlink", root / "parent_symlink" / path.name, root / "hardlink"]
    return [path, *links, path.as_uri(), f"{path.parent}/../{path.parent.name}/./{path.name}"]


@given(
    first_files=FILE_SETS,
    second_files=FILE_SETS,
    user_file=st.sampled_from([None, "notes.txt", "c/notes.txt"]),
)
def test_overwrite_leaves_only_new_files_and_user_files(first_files, second_files, user_file):
    with tempfile.TemporaryDirectory() as parent:
        directory = Path(parent, "out")
        write_run(directory, first_files)
        expected = dict(second_files)
        if user_file:
            (directory / user_file).parent.mkdir(exist_ok=True)
            (directory / user_file).write_bytes(b"user")
            expected[user_file] = b"user"
        write_run(directory, second_files, overwrite=True)
        assert read_visible_files(directory) == expected
        assert all(any(path.iterdir()) for path in directory.rglob("*") if path.is_dir())
        assert not list(Path(parent).rglob("*partial*"))


def test_non_empty_directory_requires_overwrite(tmp_path):
    write_run(tmp_path, OLD_FILES)
    with pytest.raises(InputError, match=r"already contains knn, model.*`overwrite`"):
        write_run(tmp_path, NEW_FILES)
    assert read_visible_files(tmp_path) == OLD_FILES


def test_directory_permissions_and_symlinks_are_preserved(tmp_path):
    (tmp_path / "target").mkdir(mode=0o700)
    (tmp_path / "link").symlink_to("target")
    write_run(tmp_path / "link", NEW_FILES)
    assert read_visible_files(tmp_path / "target") == NEW_FILES
    assert (tmp_path / "target").stat().st_mode & 0o777 == 0o700


def test_working_directory_remains_valid_after_write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(".", NEW_FILES)
    assert Path("model").read_bytes() == b"new"


def test_manifest_paths_outside_directory_are_ignored(tmp_path):
    (tmp_path / "outside").write_bytes(b"user")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / storage.MANIFEST_NAME).write_text(f"../outside\n{tmp_path}/outside")
    write_run(tmp_path / "out", NEW_FILES, overwrite=True)
    assert (tmp_path / "outside").read_bytes() == b"user"


def test_failed_move_restores_previous_files(tmp_path):
    write_run(tmp_path, OLD_FILES)
    (tmp_path / "svm").write_bytes(b"a file where the new run needs a directory")
    expected = read_visible_files(tmp_path)
    with pytest.raises(InputError, match="Cannot write"):
        write_run(tmp_path, NEW_FILES, overwrite=True)
    assert read_visible_files(tmp_path) == expected


@pytest.mark.parametrize("initial_files", [{}, OLD_FILES], ids=["create", "replace"])
def test_sigkill_at_any_step_leaves_one_complete_run(tmp_path, initial_files):
    states = []
    for step in range(200):
        directory = tmp_path / str(step)
        if initial_files:
            write_run(directory, initial_files)
        process = subprocess.run([sys.executable, "-c", KILL_AT_STEP_SCRIPT, directory, str(step)])
        states.append(read_visible_files(directory))
        if process.returncode != -signal.SIGKILL:
            break
    assert process.returncode == 0
    assert states[0] == initial_files
    assert states[-1] == NEW_FILES
    assert all(state in (initial_files, NEW_FILES) for state in states)


@pytest.mark.parametrize(
    ("location", "expected_message"),
    [
        ("file", "is a file"),
        ("file/out", "Not a directory"),
        ("/proc/out", "Cannot write /proc/out"),
        ("session/runtime_resources/working_dir_files/_ray_pkg_1/out", "temporary working dir"),
        ("https://me:secret@127.0.0.1/out", "https://127.0.0.1/out: use a path"),
    ],
)
def test_invalid_output_directory_is_rejected(tmp_path, monkeypatch, location, expected_message):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    with pytest.raises(InputError, match=expected_message):
        storage.OutputDirectory(location, "train", overwrite=True).check_writable()
    assert read_visible_files(tmp_path) == {"file": b""}


def test_files_round_trip_by_path_and_uri(tmp_path):
    path = tmp_path / "new directory" / "calls.tsv"
    storage.write_file(path, b"one", overwrite=False)
    with pytest.raises(InputError, match="already exists"):
        storage.write_file(path, b"two", overwrite=False)
    storage.write_file(path.as_uri(), b"two", overwrite=True)
    uri = storage.join_location(path.parent.as_uri(), "calls.tsv")
    assert storage.read_bytes(uri, limit=3) == b"two"
    assert storage.is_directory(path.parent)
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(InputError, match="limit of 2 bytes"):
        storage.read_bytes(path, limit=2)
    with pytest.raises(InputError, match="does not exist"):
        storage.read_bytes(tmp_path / "absent", limit=2)


def test_pipe_is_written_directly():
    read_descriptor, write_descriptor = os.pipe()
    storage.write_file(f"/dev/fd/{write_descriptor}", b"calls", overwrite=False)
    os.close(write_descriptor)
    with os.fdopen(read_descriptor, "rb") as pipe:
        assert pipe.read() == b"calls"


def test_local_paths_do_not_import_pyarrow(tmp_path):
    script = (
        "import sys; from ray_micro import storage;"
        "storage.OutputDirectory(sys.argv[1], 'train').write_files({'a': b''});"
        "sys.exit('pyarrow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 0


def test_input_is_protected_under_every_alias(tmp_path):
    path = tmp_path / "my data" / "genes.tsv"
    storage.write_file(path, b"user", overwrite=False)
    aliases = create_aliases(path)
    for input_location in [*aliases, path.parent, tmp_path]:
        inputs = [tmp_path / "absent", input_location]
        with pytest.raises(InputError, match=r"genes\.tsv is an input"):
            write_run(path.parent, {"genes.tsv": b"new"}, inputs=inputs, overwrite=True)
        for output_location in aliases:
            with pytest.raises(InputError, match="is an input"):
                storage.check_output_file(output_location, overwrite=True, inputs=inputs)
    assert read_visible_files(path.parent) == {"genes.tsv": b"user"}


def test_previous_output_is_protected_when_used_as_input(tmp_path):
    write_run(tmp_path, OLD_FILES)
    output = storage.OutputDirectory(tmp_path, "train", [tmp_path / "stale.tsv"], overwrite=True)
    with pytest.raises(InputError, match=r"stale\.tsv is an input"):
        output.check_writable()


def test_outputs_inside_input_directory_are_not_inputs(tmp_path):
    (tmp_path / "cycle").symlink_to(tmp_path)
    for files in (OLD_FILES, NEW_FILES):
        write_run(tmp_path / "out", files, inputs=[tmp_path], overwrite=True)
    assert read_visible_files(tmp_path / "out") == NEW_FILES


@pytest.mark.parametrize("manifest_state", ["current", "without_header", "missing"])
@pytest.mark.parametrize("command", MARKER_FILES)
def test_only_same_command_overwrites_output_directory(tmp_path, command, manifest_state):
    files = dict.fromkeys([MARKER_FILES[command], "report.html", "metrics.json"], b"old")
    write_run(tmp_path, files, command)
    if manifest_state == "missing":
        (tmp_path / storage.MANIFEST_NAME).unlink()
    elif manifest_state == "without_header":
        (tmp_path / storage.MANIFEST_NAME).write_text("\n".join(files))
    for other_command in {*MARKER_FILES, "adapt"} - {command}:
        with pytest.raises(InputError, match=f"contains the results of {command}"):
            write_run(tmp_path, NEW_FILES, other_command, overwrite=True)
    with pytest.raises(InputError, match=f"among the results of {command}"):
        storage.write_file(tmp_path / "report.html", b"new", overwrite=True)
    assert read_visible_files(tmp_path) == files
    write_run(tmp_path, NEW_FILES, command, overwrite=True)
    assert read_visible_files(tmp_path) == NEW_FILES


def test_outputs_are_protected_from_writes_through_other_directories(tmp_path):
    write_run(tmp_path / "run", OLD_FILES)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/knn").symlink_to(tmp_path / "run/knn")
    targets = [("run/knn", "folds.tsv"), ("other", "knn/folds.tsv"), (".", "run/model")]
    for directory, name in targets:
        with pytest.raises(InputError, match="among the results of train"):
            write_run(tmp_path / directory, {name: b"new"}, "compare", overwrite=True)
    with pytest.raises(InputError, match="reserved"):
        storage.write_file(tmp_path / "run" / storage.MANIFEST_NAME, b"", overwrite=True)
    assert read_visible_files(tmp_path / "run") == OLD_FILES


def test_emptied_directory_accepts_any_command(tmp_path):
    write_run(tmp_path, {"a": b"old"})
    (tmp_path / "a").unlink()
    write_run(tmp_path, NEW_FILES, "compare")
    assert read_visible_files(tmp_path) == NEW_FILES
