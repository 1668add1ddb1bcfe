"""Ranks on two hosts, which here are two network namespaces with a virtual cable between them and no other route."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.jobs import CALM, PATIENCE, RUN, assert_alike
from tests.running import succeed

ADDRESSES = "10.0.0.1", "10.0.0.2"


def ip(line):
    subprocess.run(["ip", *line.split()], check=True, capture_output=True)


@pytest.fixture
def hosts():
    names = [f"hybridcast-{os.getpid()}-{number}" for number in (0, 1)]
    if not shutil.which("ip"):
        pytest.skip("It needs iproute2.")
    try:
        try:
            for name in names:
                ip(f"netns add {name}")
            ip(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"Network namespaces can't be made here: {error.stderr.decode()}")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/24 dev cable")
            ip(f"-n {name} link set cable up")
            ip(f"-n {name} link set lo up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


@pytest.mark.usefixtures("project")
def test_two_hosts_train_the_model_of_one_process(hosts):
    """Each command has the variables that torchrun gives the only rank of a node."""
    line = f"{RUN} {CALM} model=seq2seq model.copies=2 trainer.max_steps=6"
    succeed(f"{line} hydra.run.dir=one")
    command = [sys.executable, "-m", "hybridcast", *shlex.split(f"{line} trainer=ddp hydra.run.dir=two")]
    both = {"MASTER_ADDR": ADDRESSES[0], "MASTER_PORT": "29500", "GLOO_SOCKET_IFNAME": "cable", "WORLD_SIZE": "2"}
    both |= {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    with Path("log.txt").open("w") as log:
        nodes = [
            subprocess.Popen(
                ["ip", "netns", "exec", host, *command],
                env=os.environ | both | {"RANK": str(rank), "NODE_RANK": str(rank)},
                stdout=log,
                stderr=log,
            )
            for rank, host in enumerate(hosts)
        ]
    try:
        for node in nodes:
            assert node.wait(PATIENCE) == 0, Path("log.txt").read_text()
    finally:
        for node in nodes:
            node.kill()
    assert Path("log.txt").read_text().count("2 ranks on 2 node(s)") == 1
    assert_alike("two", "one")
