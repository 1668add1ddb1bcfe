"""A run says truly whether it is compiled, and trains whatever the compiler does."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.jobs import RUN
from tests.running import MAPS, TINY, succeed, train, weights

WITHOUT_HEADERS = """#!/bin/sh
case "$1" in --version|-v) echo "g++ (GCC) 12.2.0"; exit 0;; esac
echo "kernel.cpp:1:10: fatal error: Python.h: No such file or directory"
exit 1
"""
# Stands in for a compiler that only rank 1 lacks. Rank 0's leaves a file if a training pass goes through it.
UNEVEN = """
import os
from pathlib import Path

import torch

from hybridcast.models.vision import VisionToVision as Network


def compile(function, **options):
    def compiled(*args, **kwargs):
        if os.environ["RANK"] == "1":
            raise RuntimeError("no compiler on this node")
        if hasattr(function, "__self__"):
            Path("compiled").touch()
        return function(*args, **kwargs)

    return compiled


if "RANK" in os.environ:
    torch.compile = compile
"""


def test_with_a_compiler_that_fails_a_run_trains_uncompiled_and_says_so(map_run, here):
    """Torch reads CXX once, so this takes a new process."""
    compiler = here / "g++"
    compiler.write_text(WITHOUT_HEADERS)
    compiler.chmod(0o755)
    words = f"train {TINY} {MAPS} compile=true trainer.max_steps=2 hydra.run.dir=run".split()
    done = subprocess.run(
        [sys.executable, "-m", "hybridcast", *words, f"data.path={map_run.parent / 'data.nc'}"],
        env=os.environ | {"CXX": str(compiler), "TORCHINDUCTOR_CACHE_DIR": str(here / "kernels")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert ", uncompiled" in done.stderr
    assert done.stderr.count("Compiling failed") == 1
    assert "Python.h" in done.stderr


@pytest.mark.parametrize("recompute", ["false", "true"])
def test_a_backward_graph_that_fails_to_compile_leaves_the_run_as_an_uncompiled_one(
    map_run, here, monkeypatch, recompute
):
    from torch._dynamo.backends.common import aot_autograd

    if not hasattr(torch._functorch.config, "force_non_lazy_backward_lowering"):
        pytest.skip("this torch compiles a backward graph only in the backward pass")

    def failing(graph, inputs):
        raise RuntimeError("the compiler ran out of memory")

    backend, compile = aot_autograd(fw_compiler=lambda graph, inputs: graph, bw_compiler=failing), torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **options: compile(function, backend=backend, **options))
    path, line = map_run.parent / "data.nc", f"{MAPS} recompute={recompute} rollout.start=0"
    train("plain", path, line, steps=2)
    try:
        assert train("run", path, f"{line} compile=true", steps=2).err.count("ran out of memory") == 1
    finally:
        torch.compiler.reset()
    torch.testing.assert_close(weights("run/model.ckpt"), weights("plain/model.ckpt"))


def test_no_rank_compiles_if_one_cannot(map_run, here):
    Path("uneven.py").write_text(UNEVEN)
    line = f"{MAPS} model.kind=uneven.Network compile=true trainer=ddp trainer.accelerator=cpu"
    train("run", map_run.parent / "data.nc", line, steps=2)
    assert Path("run/scores.csv").exists()
    assert not Path("compiled").exists()


def test_a_network_without_blocks_claims_neither_compiling_nor_recomputing(project):
    said = succeed(f"{RUN} trainer.max_steps=1 compile=true recompute=true").err
    (line,) = [line for line in said.splitlines() if line.startswith("Training lstm")]
    assert ", uncompiled" in line
    assert "recomputing" not in line
    assert "recompute=true saves no memory" in said
