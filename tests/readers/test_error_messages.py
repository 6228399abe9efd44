"""The readers' error messages, notes and docstrings."""

import ast
import pickle
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import ray_micro
from ray_micro import InputError, read_expression
from ray_micro.cli import main
from ray_micro.messages import Message

ROOT = Path(ray_micro.__file__).parent
MODULES = [
    *sorted((ROOT / "readers").rglob("*.py")),
    *sorted((ROOT / "genes").glob("*.py")),
    *(ROOT / f"{name}.py" for name in ("expression", "limits", "spreadsheet")),
]


@pytest.fixture(params=MODULES, ids=lambda path: path.stem)
def module(request):
    return ast.parse(request.param.read_text())


def test_messages_contain_no_cli_flags(module):
    texts = [str(node.value) for node in ast.walk(module) if isinstance(node, ast.Constant)]
    assert not [text for text in texts if re.search(r"(?<![\w-])--[a-z]", text)]


def test_public_names_have_docstring_summary(module):
    classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
    for node in (node for parent in (module, *classes) for node in parent.body):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name[0] != "_":
            assert (ast.get_docstring(node) or "").split("\n")[0].endswith("."), node.name


def test_cli_replaces_argument_names_with_options(write):
    def run_inspect(content, *options):
        return CliRunner().invoke(main, ["inspect", str(write(content)), *options]).output

    assert "name it with --annotation." in run_inspect("gene,a,b\nG,1,2\nH,3,4\nI,5,6\nJ,x,1\n")
    assert "as --orientation says" in run_inspect("gene,a\nG,1\n", "--orientation", "genes")
    table = write("sample,label\nS1,A\n", "table.csv")
    assert "--samples, and the matrix as FILE" in run_inspect(table.read_text(), "--samples", table)


@pytest.mark.parametrize("value", ["7.25", "725"])
def test_values_parsed_as_sample_ids_are_redacted(read, value):
    with pytest.raises(InputError) as error:
        read(f"gene,S1,S2,S3,{value},{value}\nTP53,1,2,3,4,5\nMYC,1,2,3,4,5\n")
    assert error.value.code == "duplicate_sample_ids"
    assert f"once: {value}" in str(error.value)
    assert "once: (a value)" in error.value.message.to_redacted_text()


def test_notes_keep_their_codes_when_cohorts_are_stacked_and_pickled(write):
    paths = [write(f"gene,{name}1,{name}2\nMYC,1,2\nMYC,3,4\n", f"{name}.csv") for name in "ab"]
    notes = pickle.loads(pickle.dumps(read_expression(paths).notes))
    assert all(isinstance(note, Message) for note in notes)
    assert {"cohorts_stacked", "duplicate_genes_merged"} <= {note.code for note in notes}
