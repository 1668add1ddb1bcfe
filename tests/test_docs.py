import re
import sys
from pathlib import Path

import pytest
import yaml

import hybridcast
from scripts.reference import contents
from tests import synthetic
from tests.running import read_scores, saved, succeed

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings]


def test_the_front_page_lists_every_page_once():
    listed = [ROOT / path for pages in contents.groups().values() for path in pages]
    assert sorted([*listed, contents.FRONT_PAGE]) == sorted(PAGES)


def test_the_readme_lists_the_same_pages():
    readme = contents.README.read_text(encoding="utf-8")
    assert readme == contents.readme(), "Run python -m scripts.reference.contents"
    assert "(docs/configuration.md)" in contents.TABLE.search(readme)[0]


def test_the_experiments_look_in_the_folders_that_the_manual_names():
    rows = re.findall(r"`(experiment=\w+)`[^|`]*\| `(data/\w+)` \|", PAGES[2].read_text(encoding="utf-8"))
    assert len(rows) >= 8
    assert [(word, hybridcast.compose(word)["data"]["path"]) for word, _ in rows] == rows


def test_the_manuals_own_experiment_is_found_in_the_users_folder(here):
    manual = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    (here / "experiment").mkdir()
    (here / "experiment" / "my_river.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    command = re.search(r"^hybridcast (train --config-dir.*)", manual, re.M)[1]
    config = yaml.safe_load(succeed(f"{command} data.horizon=5 --cfg job").out)
    assert (config["model"]["kind"], config["data"]["source"]) == ("lstm", "series")
    assert (config["data"]["targets"], config["data"]["horizon"]) == (["flow"], 5)


def test_the_manuals_own_network_trains_from_the_users_folder(here, monkeypatch):
    manual = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    (here / "model").mkdir()
    (here / "mine.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    (here / "model" / "convolution.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    command = re.search(r"^hybridcast (train --config-dir.*)", manual, re.M)[1].replace("data=demo", "data=grid")
    monkeypatch.setattr(sys, "path", list(sys.path))
    saved(synthetic.maps(), "data.nc")
    succeed(
        f"{command} data.path=data.nc data.horizon=1 trainer.max_steps=60 trainer.precision=32-true hydra.run.dir=run"
    )
    scores = read_scores("run")["test"]
    assert scores["model", "msl", "", 1, "rmse"] < scores["persistence", "msl", "", 1, "rmse"]
