import pytest

from tests import synthetic
from tests.running import DOCUMENTS, IMAGES, PAIRS, train


@pytest.fixture(scope="session")
def image_run(tmp_path_factory, isolated_environment):
    folder = tmp_path_factory.mktemp("images")
    train(folder / "run", synthetic.pictures(folder / "data", 20), f"{IMAGES} data.augment=false report=true", 40)
    return folder / "run"


@pytest.fixture(scope="session")
def document_run(tmp_path_factory, isolated_environment):
    folder = tmp_path_factory.mktemp("documents")
    synthetic.reports().to_csv(folder / "data.csv", index=False)
    train(folder / "run", folder / "data.csv", f"{DOCUMENTS} data.group=episode", 50)
    return folder / "run"


@pytest.fixture(scope="session")
def translation_run(tmp_path_factory, isolated_environment):
    folder = tmp_path_factory.mktemp("pairs")
    (folder / "data.txt").write_text(synthetic.sentences(), encoding="utf-8")
    train(folder / "run", folder / "data.txt", f"{PAIRS} model.width=32 report=true", 200)
    return folder / "run"
