"""The generated reference is current and complete, and the manual's site is built strictly."""

import inspect
import re
import shlex
import subprocess
import sys
from typing import Annotated, Literal

import pytest
import yaml
from pydantic import Field, PositiveInt

import hybridcast
from hybridcast.cli import COMMANDS
from hybridcast.commands.overrides import flattened
from hybridcast.core.sections import Names, Section
from hybridcast.core.settings import LOSSES
from scripts.reference import runs
from scripts.reference.contents import ROOT
from scripts.reference.keys import Group, Undescribed, keys_of_fields, keys_of_function, written
from scripts.reference.pages import FOLDER, PAGES, generated
from scripts.reference.values import type_in_words

REFERENCE = {name: (FOLDER / f"{name}.md").read_text(encoding="utf-8") for name in PAGES}


def is_listed(key, text):
    """Tell whether a key has a heading, or is an entry of a key that has one."""
    headings = set(re.findall(r"^###? `([\w.]+)`$", text, re.M))
    sections = {heading.rpartition(".")[0] for heading in headings}
    return key in headings or any(key.startswith(f"{heading}.") for heading in headings - sections)


def test_the_generated_pages_are_current():
    """Generating them also fails if a key, a preset or a public name has no description."""
    stale = [file.name for file, text in generated().items() if file.read_text(encoding="utf-8") != text]
    assert not stale, f"Run python -m scripts.reference, because {stale} no longer match the code."


def test_every_key_of_the_presets_is_listed():
    configs = [*runs.data_runs().values(), *(run.config for run in runs.network_runs())]
    configs += [runs.composed(f"model={name} data=series") for name in ("hybrid", "auto")]
    for group in ("trainer", "logger"):
        configs += [{group: yaml.safe_load(file.read_bytes())} for file in runs.preset_files(group).values()]
    keys = {key for config in configs for key, _ in flattened(config)} - {"trainer.defaults"}
    whole = "".join(REFERENCE.values())
    assert len(keys) > 150
    assert [key for key in sorted(keys) if not is_listed(key, whole)] == []
    assert not is_listed("data.split.unknown", whole)


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"train", "inspect", "compare"}))
def test_every_key_of_a_command_is_listed(command):
    section = REFERENCE["commands"].partition(f"\n## `hybridcast {command}`")[2].partition("\n## ")[0]
    config = yaml.safe_load((runs.CONF / f"{command}.yaml").read_bytes())
    keys = ["checkpoint", *(key for key, _ in flattened(config) if not key.startswith(("defaults", "hydra.")))]
    assert [key for key in keys if not is_listed(key, section)] == []


def test_every_loss_is_named():
    entry = REFERENCE["training"].partition("### `loss.kind`")[2].partition("###")[0]
    assert [loss for loss in LOSSES if f"`{loss}`" not in entry] == []


def test_every_argument_of_the_public_functions_is_described():
    classes = hybridcast.Forecaster, hybridcast.Predictor
    public = [getattr(hybridcast, name) for name in hybridcast.__all__]
    public += [method for kind in classes for name, method in inspect.getmembers(kind) if not name.startswith("_")]
    for function in filter(inspect.isfunction, public):
        described = set(re.findall(r"^    \*?(\w+): ", inspect.getdoc(function), re.M))
        assert described == inspect.signature(function).parameters.keys() - {"self"}, function.__qualname__


def test_a_key_without_a_description_is_refused():
    class Keys(Section):
        bare: int = 0

    with pytest.raises(Undescribed, match=r"made_up\.bare has no description"):
        list(written([Group("Title", "Text.", keys_of_fields(Keys, "made_up."))]))


def test_an_entry_has_the_comment_and_the_defaults_of_the_runs():
    def network(
        #: The number
        #: of channels.
        width: PositiveInt = 8,
    ):
        pass

    configs = {"`a`": {"model": {}}, "`b`": {"model": {"width": None}}, "`c`": {"model": {"width": 8}}}
    *_, heading, description, facts = written([Group("Title", "Text.", keys_of_function(network, "model."), configs)])
    assert (heading, description) == ("### `model.width`", "The number of channels.")
    assert facts == "- Type: integer (> 0) or `null`\n- Default: `8`, but `null` with `b`"


@pytest.mark.parametrize(
    ("annotation", "words"),
    [
        (Names, "list of strings"),
        (bool | Literal["auto"], "`auto`, `false` or `true`"),
        (float | int | None, "integer, number or `null`"),
        (int | float | None, "integer, number or `null`"),
        (Annotated[float, Field(ge=0, lt=1)], "number (≥ 0 and < 1)"),
        (dict[str, tuple[PositiveInt, PositiveInt]], "entries by name (each: list of 2 integers (> 0))"),
    ],
)
def test_a_type_is_put_in_words(annotation, words):
    assert type_in_words(annotation) == words


def test_a_broken_link_or_anchor_fails_the_site_which_needs_no_other_host(tmp_path):
    """This builds two made-up pages with the very command and settings of `make docs`."""
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("# Top\n\n## There\n")
    links = "[a](../README.md#there) [b](../README.md#nowhere) [c](absent.md) [d](#neither)"
    (tmp_path / "docs" / "front.md").write_text(f"# Front\n\n{links}\n\n```{{toctree}}\n/README\n```\n")
    recipe = re.search(r"python (-m sphinx .*) \. build/site", (ROOT / "Makefile").read_text(encoding="utf-8"))[1]
    words = [*shlex.split(recipe), "--define=root_doc=docs/front", f"--doctree-dir={tmp_path / 'build'}"]
    site = tmp_path / "build" / "site"
    done = subprocess.run([sys.executable, *words, tmp_path, site], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode != 0
    assert re.findall(r"nowhere|absent|neither|there", done.stderr) == ["nowhere", "absent", "neither"]
    loaded = re.findall(r'<(?:script|link|img)[^>]* (?:src|href)="(.*?)"', (site / "README.html").read_text("utf-8"))
    assert loaded
    assert [address for address in loaded if "//" in address] == []
    assert not any(re.search(r"url\(.?(https?:)?//", file.read_text("utf-8")) for file in site.rglob("*.css"))
