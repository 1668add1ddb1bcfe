import pytest

from hybridcast.io.synthetic.soils import simulate_soils
from tests.running import succeed

QUICK = "trainer=cpu trainer.precision=32-true model.width=16 model.copies=2"


@pytest.fixture(scope="session")
def soil_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("soil") / "soil.csv"
    simulate_soils(1.8, 240).to_csv(path, index=False, float_format="%.4f")
    return path


@pytest.fixture(scope="session")
def soil_run(soil_file, isolated_environment):
    """The folder of a perceptron's run on `soil_file`, with both rivals and the report. Tests must not change it."""
    folder = soil_file.parent / "run"
    roles = "data.targets=[soc,age] data.split.group=site"
    succeed(f"train data=table data.path={soil_file} {roles} {QUICK} trainer.max_steps=80 hydra.run.dir={folder}")
    return folder
