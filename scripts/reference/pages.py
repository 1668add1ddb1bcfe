"""All that is generated, by the file that it belongs in."""

from pathlib import Path

from scripts.reference.command_pages import commands_page, training_page
from scripts.reference.contents import README, ROOT, readme
from scripts.reference.data_pages import data_page, sources_page
from scripts.reference.model_pages import models_page, physics_page
from scripts.reference.presets_page import presets_page
from scripts.reference.python_page import python_page

FOLDER = ROOT / "docs" / "reference"
PAGES = {
    "presets": presets_page,
    "data": data_page,
    "sources": sources_page,
    "models": models_page,
    "physics": physics_page,
    "training": training_page,
    "commands": commands_page,
    "python": python_page,
}


def generated() -> dict[Path, str]:
    return {FOLDER / f"{name}.md": write() for name, write in PAGES.items()} | {README: readme()}
