"""The structural rules of docs/architecture.md."""

import ast
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "ray_micro").rglob("*.py")
}
MAX_MODULES_PER_DIRECTORY = 13  # about a dozen


def list_imported_modules(path):
    """Include imports inside functions and under `TYPE_CHECKING`."""
    modules = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                modules.add(submodule if submodule in SOURCE_PATHS else node.module)
    return modules


@pytest.fixture(scope="module")
def imports():
    # The root package only re-exports names lazily, and holds the version.
    return {
        module: list_imported_modules(path)
        for module, path in SOURCE_PATHS.items()
        if module != "ray_micro"
    }


@pytest.mark.parametrize("depth", [2, None], ids=["packages", "modules"])
def test_import_graph_is_acyclic(imports, depth):
    graph = defaultdict(set)
    for module, imported_modules in imports.items():
        source = tuple(module.split(".")[:depth])
        targets = {tuple(name.split(".")[:depth]) for name in imported_modules & imports.keys()}
        graph[source] |= targets - {source}
    assert set(TopologicalSorter(graph).static_order()) >= graph.keys()


def test_directories_have_bounded_module_count():
    counts = Counter(path.parent for path in SOURCE_PATHS.values() if path.stem[0] != "_")
    large_directories = {path.name for path in counts if counts[path] > MAX_MODULES_PER_DIRECTORY}
    assert large_directories <= {"formats", "classifiers"}


@pytest.mark.parametrize(
    ("library", "packages"), [("ray", {"engine", "serve"}), ("multiprocessing", {"engine"})]
)
def test_only_listed_packages_import_parallel_library(imports, library, packages):
    importers = {
        module.split(".")[1]
        for module, imported_modules in imports.items()
        if any(name.partition(".")[0] == library for name in imported_modules)
    }
    assert importers <= packages
