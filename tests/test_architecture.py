"""The packages import each other in one direction only."""

import ast
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "hybridcast"
MANUAL = SOURCE.with_name("docs") / "architecture.md"
# Each package may import only those before it.
ORDER = [
    "core",
    "layers",
    "models",
    "physics",
    "io",
    "data",
    "scores",
    "tasks",
    "inference",
    "evaluation",
    "report",
    "plot",
    "explain",
    "export",
    "api",
    "training",
    "commands",
]
PURE_TORCH = {"layers", "models", "physics"}


def imports_of(source):
    """Return the modules that the source names, counting imports inside functions and in `module:name` strings."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports are absolute."
            found.update(f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"hybridcast\.[\w.]+:\w+", str(node.value)):
            found.add(node.value.replace(":", "."))
    return found


def imports_by_file(package):
    files = (SOURCE / package).rglob("*.py")
    return {str(file.relative_to(SOURCE)): imports_of(file.read_text(encoding="utf-8")) for file in files}


def test_hidden_imports_are_found():
    source = "def f():\n    from hybridcast import api\nTABLE = {'a': 'hybridcast.io.paths:find'}"
    assert imports_of(source) == {"hybridcast.api", "hybridcast.io.paths.find"}


def window_kinds():
    """Return the names of the classes that derive from WindowSpec."""
    kinds = {"WindowSpec"}
    for node in ast.parse((SOURCE / "data/windows.py").read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ClassDef) and kinds & {ast.unparse(base) for base in node.bases}:
            kinds.add(node.name)
    return kinds - {"WindowSpec"}


def window_tests_in(source, kinds):
    """Return the expressions in the source that branch on the kind of a window."""
    found = []
    for node in ast.walk(ast.parse(source)):
        is_call = isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass")
        if is_call or isinstance(node, ast.Compare | ast.MatchClass):
            names = {getattr(part, "id", None) or getattr(part, "attr", None) for part in ast.walk(node)}
            if names & kinds:
                found.append(ast.unparse(node))
        elif isinstance(node, ast.Attribute) and node.attr == "simulates":
            found.append(ast.unparse(node))
    return found


@pytest.mark.parametrize(
    "source",
    [
        "info.window.simulates",
        "isinstance(window, windows.Simulation | int)",
        "type(window) is Forecast",
        "match window:\n    case Forecast(): pass",
    ],
)
def test_a_branch_on_the_kind_of_window_is_found(source):
    assert window_tests_in(source, window_kinds())


def test_only_the_windows_and_the_schema_tell_the_kinds_of_window_apart():
    kinds = window_kinds()
    for file in set(SOURCE.rglob("*.py")) - {SOURCE / "data/windows.py", SOURCE / "tasks/schema.py"}:
        assert not window_tests_in(file.read_text(encoding="utf-8"), kinds), file


def test_every_package_has_a_place_in_the_order():
    assert {file.parent.name for file in SOURCE.glob("*/__init__.py")} == set(ORDER)
    assert {file.name for file in SOURCE.glob("*.py")} == {"__init__.py", "__main__.py", "cli.py"}


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_those_before_it(package):
    allowed = set(ORDER[: ORDER.index(package) + 1])
    if package in PURE_TORCH:
        allowed &= PURE_TORCH
    upward = [
        f"{file} imports {name}"
        for file, names in imports_by_file(package).items()
        for name in names
        if name.startswith("hybridcast.") and name.split(".")[1] not in allowed
    ]
    assert not upward, "\n".join(upward)


@pytest.mark.parametrize("package", [package for package in ORDER if package != "commands"])
def test_only_the_commands_know_hydra(package):
    for file, names in imports_by_file(package).items():
        assert not {name.split(".")[0] for name in names} & {"hydra", "omegaconf"}, file


def test_the_manual_lists_the_packages_in_their_order():
    section = MANUAL.read_text(encoding="utf-8").partition("## Packages")[2].partition("## ")[0]
    assert re.findall(r"^\| `(\w+)` \|", section, re.M) == ORDER


@pytest.mark.parametrize("page", [MANUAL.name, "code-map.md"])
def test_the_files_and_types_that_the_manual_names_exist(page):
    manual = MANUAL.with_name(page).read_text(encoding="utf-8")
    paths = re.findall(r"`([\w/.-]+(?:\.py|/))`", manual)
    assert [path for path in paths if not (SOURCE / path).exists() and not (SOURCE.parent / path).exists()] == []
    files = [*SOURCE.rglob("*.py"), *SOURCE.with_name("scripts").glob("*.py")]
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    defined = set(re.findall(r"^(?:class )?([A-Z]\w+)", source, re.M))
    assert set(re.findall(r"`([A-Z]\w+)`", manual)) - defined == set()
