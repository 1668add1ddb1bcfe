"""Sizes that no machine can hold are refused at once, and running out of memory is explained."""

import pytest
import torch

from hybridcast.layers.embeddings import SeriesHead
from tests import synthetic
from tests.running import FORECAST, MAPS, TINY, refusal, saved

HUGE = 10**30


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{MAPS} model.width=1000000", "model.width=1000000"),
        (f"{MAPS} model.depth=10000000", "model.depth=10000000"),
        (f"{MAPS} model.patch=100000", "model.patch"),
        (f"{MAPS} model.members=100000000", "model.members"),
        (f"{MAPS} data.history={HUGE}", "data.history"),
        (f"model=lstm {FORECAST} model.width=1000000", "model.width=1000000"),
        (f"model=lstm {FORECAST} model.width={HUGE}", f"model.width={HUGE}"),
        (f"model=encoder {FORECAST} model.patch=100000", "patch=100000"),
        (f"model=encoder {FORECAST} data.horizon={HUGE}", "data.horizon"),
    ],
    ids=["width", "depth", "patch", "members", "history", "lstm width", "overflow", "series patch", "horizon"],
)
def test_an_absurd_size_is_refused_by_its_key(here, line, expected):
    data = synthetic.maps(40) if line.startswith(MAPS) else synthetic.sites(60)
    assert expected in refusal(f"train {TINY} trainer.max_steps=1 {line} data.path={saved(data, 'data.nc')}")


def allocate_an_exabyte(*_):
    return torch.empty(2**60, dtype=torch.uint8)


def fail_as_cuda_does(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(("failure", "place"), [(allocate_an_exabyte, "machine"), (fail_as_cuda_does, "GPU")])
def test_running_out_of_memory_names_the_keys_that_help(simulation_run, here, monkeypatch, failure, place):
    monkeypatch.setattr(SeriesHead, "forward", failure)
    path = simulation_run.parent / "data.nc"
    message = refusal(f"train {TINY} model=lstm {FORECAST} trainer.max_steps=1 data.path={path}")
    assert f"{place} ran out of memory" in message
    assert "data.batch_size" in message
    assert f"{place} ran out of memory" in refusal(f"predict checkpoint={simulation_run} output=out.nc")
