"""Finding out how many processes train one model, and which of them this is."""

import logging
import os
from dataclasses import dataclass
from typing import Any, Literal

from hybridcast.core.errors import UserError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ranks:
    """The processes that train one model, and this one's rank among them."""

    nodes: int = 1
    per_node: int = 1
    rank: int = 0
    # `parent` is hybridcast itself, or torchrun. None means that this process is the only one so far.
    started_by: Literal["slurm", "parent"] | None = None

    @property
    def total(self) -> int:
        return self.nodes * self.per_node

    @property
    def leads(self) -> bool:
        """Return whether this is the rank that alone writes files and prints."""
        return self.rank == 0


def requested_ranks(trainer: dict[str, Any]) -> tuple[int | None, int | None]:
    """Return the nodes, and the devices on each, that the `trainer.*` keys ask for. None means all of them."""
    nodes, devices = trainer.get("num_nodes"), trainer.get("devices", 1)
    count = len(devices) if isinstance(devices, list) else devices
    if count in ("auto", -1):
        count = None
    for key, number in (("num_nodes", nodes), ("devices", count)):
        if number is not None and (type(number) is not int or number < 1):
            raise UserError(f"trainer.{key}={trainer[key]}: it should be a whole number, 1 or more.")
    return nodes, count


def slurm_job() -> str | None:
    """Return the id that scontrol and squeue know this job by. A requeued job keeps it."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def restarts() -> int:
    """Return how often SLURM has requeued this job."""
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def started_ranks() -> Ranks | None:
    """Return the ranks that torchrun, srun or hybridcast started. A shell or batch script is just one process."""
    env = os.environ
    if "LOCAL_RANK" in env and "WORLD_SIZE" in env:
        per_node = int(env.get("LOCAL_WORLD_SIZE", env["WORLD_SIZE"]))
        return Ranks(int(env["WORLD_SIZE"]) // per_node, per_node, int(env.get("RANK", env["LOCAL_RANK"])), "parent")
    if "SLURM_STEP_NUM_TASKS" not in env or "SLURM_PTY_PORT" in env:
        return None
    tasks, nodes = int(env["SLURM_STEP_NUM_TASKS"]), int(env.get("SLURM_STEP_NUM_NODES", 1))
    layout = env.get("SLURM_STEP_TASKS_PER_NODE", "")
    if "," in layout:
        raise UserError(f"SLURM spread the tasks unevenly over the nodes, as {layout}. Ask with --ntasks-per-node.")
    return Ranks(nodes, tasks // nodes, int(env["SLURM_PROCID"]), "slurm")


def check_ranks(trainer: dict[str, Any], nodes: int, per_node: int, launcher: str) -> None:
    """Refuse `trainer.*` keys that ask for other ranks than exist. Waiting for those would hang for half an hour."""
    wanted_nodes, devices = requested_ranks(trainer)
    if (wanted_nodes or nodes, devices or per_node) != (nodes, per_node):
        raise UserError(
            f"{launcher} gives {per_node} task(s) on each of {nodes} node(s), but trainer.devices={devices or 'auto'} "
            f"and trainer.num_nodes={wanted_nodes or 'null'}. A task drives one device: set trainer.devices={per_node} "
            f"trainer.num_nodes={nodes}, or ask for {devices or per_node} task(s) a node on {wanted_nodes or nodes}."
        )


def find_ranks(trainer: dict[str, Any]) -> Ranks:
    """Return the ranks that have been started, or else those that the `trainer.*` keys ask for on this node."""
    if ranks := started_ranks():
        check_ranks(trainer, ranks.nodes, ranks.per_node, "SLURM" if ranks.started_by == "slurm" else "torchrun")
        return ranks
    nodes, devices = requested_ranks(trainer)
    if nodes not in (None, 1):
        raise UserError(
            f"trainer.num_nodes={nodes}, but only this process was started. Add hydra/launcher=slurm, or start the "
            "command with srun or torchrun."
        )
    return Ranks(per_node=devices or usable_devices(trainer))


def usable_devices(trainer: dict[str, Any]) -> int:
    """Count the GPUs or, on the CPU, return two for DDP or FSDP. Torch is imported late, for a quick start."""
    import torch

    from hybridcast.training.hardware import uses_cuda

    if uses_cuda(trainer.get("accelerator") or "auto"):
        return torch.cuda.device_count()
    strategy = str(trainer.get("strategy")).lower()
    return 2 if "ddp" in strategy or strategy == "fsdp" else 1


def note_idle_tasks(ranks: Ranks) -> None:
    tasks = int(os.environ.get("SLURM_NTASKS", 1))
    if ranks.started_by is None and tasks > ranks.total:
        log.warning(
            f"SLURM set aside {tasks} tasks, but this run uses {ranks.total} (trainer.devices). To use them all, put "
            "srun before the command and add trainer=ddp."
        )
