"""Hydra's submitit launcher, with resources taken from the trainer's keys, and a wait that survives dead jobs."""

import getpass
import logging
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import SlurmLauncher

from hybridcast.commands.job import Job
from hybridcast.commands.overrides import pasteable
from hybridcast.commands.sweep import plan_jobs
from hybridcast.core.errors import UserError
from hybridcast.core.record import ERROR, Record
from hybridcast.core.signals import Stopped
from hybridcast.core.terminal import show_notices, shown
from hybridcast.training.ranks import check_ranks, requested_ranks

log = logging.getLogger(__name__)
# submitit's names for what every scheduler has. It wants the other keys with the prefix slurm_.
COMMON = ("name", "timeout_min", "mem_gb", "nodes", "tasks_per_node", "cpus_per_task", "gpus_per_node")
# sbatch's flags that show each task only its own GPU.
BINDING_FLAGS = ("gpus-per-task", "ntasks-per-gpu", "tres-per-task", "gpu-bind")
MAX_SECONDS_BETWEEN_POLLS = 30


class Slurm(SlurmLauncher):
    def __call__(self, *arguments: Any) -> None:
        """Run one of the job's tasks. The result goes to the run's folder, and the exit status to SLURM."""
        show_notices()
        try:
            result = super().__call__(*arguments)
        except Stopped as stop:
            sys.exit(128 + stop.signal)
        if result.status != JobStatus.COMPLETED:
            sys.exit(1)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        assert self.hydra_context and self.config
        jobs = plan_jobs(self.hydra_context, self.config, job_overrides, initial_job_idx)
        params = self.params | resources(self.params, jobs)
        submitted = self.submit(params, job_overrides, initial_job_idx)
        sweep = Path(self.config.hydra.sweep.dir)
        array = submitted[0].job_id.partition("_")[0]
        count = params["gpus_per_node"] or params["gpus_per_task"] or gpus_in(params["gres"] or "")
        gpus = f"{count} GPU(s)" if count else "no GPUs (see trainer.accelerator)"
        log.info(
            f"Submitted {len(submitted)} run(s) as SLURM job {array}, each on {params['nodes']} node(s) with "
            f"{params['tasks_per_node']} task(s) and {gpus} a node. The logs are in {shown(sweep / 'slurm')}.\n"
            f"This command waits for them. Ctrl-C or logging out leaves them running; `scancel {array}` stops them. "
            f"To see the results later:\n  {pasteable('hybridcast', 'compare', str(shown(sweep)))}"
        )
        wait_for([each.job_id for each in submitted])
        folders = {job.number: job.folder for job in jobs}
        return [
            read_result(folders.get(number) or sweep / str(number), overrides, each.paths.stdout)
            for number, (overrides, each) in enumerate(zip(job_overrides, submitted, strict=True), initial_job_idx)
        ]

    def submit(self, params: dict[str, Any], runs: Sequence[Sequence[str]], first: int) -> list[Any]:
        import submitit

        if not shutil.which("sbatch"):
            raise UserError("hydra/launcher=slurm needs SLURM's sbatch, which isn't here. Run it on a login node.")
        if 60 * params["timeout_min"] <= params["signal_delay_s"]:
            raise UserError(
                f"hydra.launcher.timeout_min={params['timeout_min']} leaves no time to train, because a job stops "
                f"hydra.launcher.signal_delay_s={params['signal_delay_s']} seconds before it. Raise the one or lower "
                "the other."
            )
        params = dict(params)
        logs = Path(params.pop("submitit_folder")).absolute()
        executor = submitit.AutoExecutor(logs, "slurm", slurm_max_num_timeout=params.pop("max_num_timeout"))
        executor.update_parameters(
            slurm_srun_args=["--kill-on-bad-exit"],  # The other ranks would wait for a dead one.
            **{key if key in COMMON else f"slurm_{key}": value for key, value in params.items()},
        )
        state = Singleton.get_state()
        calls = [(list(run), "hydra.sweep.dir", number, "", state) for number, run in enumerate(runs, first)]
        try:
            return executor.map_array(self, *zip(*calls, strict=True))
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"SLURM refused the job. Check the hydra.launcher.* keys.\n{error}".strip()) from error


def resources(params: dict[str, Any], jobs: list[Job]) -> dict[str, Any]:
    """Return the launcher's keys for nodes, tasks and GPUs. Those left open follow from the trainer's."""
    trainers = [job.settings.trainer for job in jobs]
    requests = {(*requested_ranks(trainer), trainer.get("accelerator") in ("gpu", "cuda")) for trainer in trainers}
    if len(requests) > 1:
        raise UserError(
            "The runs of this sweep differ in trainer.devices, trainer.num_nodes or trainer.accelerator, but they form "
            "one job array, whose jobs all get the same resources. Submit a sweep for each."
        )
    nodes, devices, gpu = requests.pop()
    nodes = params["nodes"] or nodes or 1
    tasks = params["tasks_per_node"] or devices or params["gpus_per_node"]
    if not tasks:
        raise UserError("SLURM must be told how many devices a run takes on each node. Add trainer.devices=4, say.")
    check_ranks(trainers[0], nodes, tasks, "hydra.launcher")
    return {"nodes": nodes, "tasks_per_node": tasks} | gpu_keys(params, tasks, gpu)


def gpu_keys(params: dict[str, Any], tasks: int, wanted: bool) -> dict[str, Any]:
    """Return the launcher's GPU keys. Each task must see all of its node's GPUs, from which Lightning picks one."""
    for name, value in params["additional_parameters"].items():
        flag = name.replace("_", "-")
        binds = flag in BINDING_FLAGS and value != "none" and (flag != "tres-per-task" or "gpu" in str(value))
        if binds and tasks > 1:
            raise UserError(
                f"hydra.launcher.additional_parameters.{name}={value} would hide a node's other GPUs from each task, "
                f"which must see them all. Give hydra.launcher.gpus_per_node={tasks} instead."
            )
    per_node, per_task = params["gpus_per_node"], params["gpus_per_task"]
    if per_task and tasks > 1:
        per_node, per_task = per_node or per_task * tasks, None
    as_gres = gpus_in(params["gres"] or "")
    if wanted and per_node is None and not per_task and not as_gres:
        per_node = tasks
    count = per_node or as_gres
    if wanted and 0 < count < tasks:
        key = "gpus_per_node" if per_node else "gres"
        raise UserError(
            f"hydra.launcher.{key}={params[key]} gives a node {count} GPU(s) for its {tasks} tasks. Ask for {tasks}, "
            f"or set trainer.devices={count}."
        )
    return {"gpus_per_node": per_node or None, "gpus_per_task": per_task}


def gpus_in(gres: str) -> int:
    """Count the GPUs in SLURM's list of resources, each of which is name[:type][:count]."""
    resources = [each.split(":") for each in gres.split(",")]
    return sum(int(parts[-1]) if parts[-1].isdigit() else 1 for parts in resources if parts[0] == "gpu")


def wait_for(ids: list[str]) -> None:
    """Wait until the jobs have left squeue. submitit asks sacct, and without it waits for ever on a killed job."""
    command = ["squeue", "--all", "--array", "--noheader", "--format=%i", f"--user={getpass.getuser()}"]
    start, left = time.monotonic(), set(ids)
    while left:
        time.sleep(min(1 + (time.monotonic() - start) / 30, MAX_SECONDS_BETWEEN_POLLS))
        queue = subprocess.run(command, capture_output=True, text=True)
        if queue.returncode:  # A busy controller fails to answer now and then.
            log.warning(f"squeue failed, and will be asked again: {queue.stderr.strip()}")
        elif ended := left - set(queue.stdout.split()):
            left -= ended
            log.info(f"{len(ids) - len(left)} of {len(ids)} ended")


def read_result(folder: Path, overrides: Sequence[str], job_log: Path) -> JobReturn:
    """Read the score or the error that a run left in its folder."""
    result = JobReturn(overrides=list(overrides), status=JobStatus.FAILED)
    if (folder / ERROR).exists():
        result.return_value = UserError((folder / ERROR).read_text(encoding="utf-8").strip())
    elif (score := Record.read(folder).validation_score) is None:
        result.return_value = UserError(f"Its job ended before it did. See {shown(job_log)}.")
    else:
        result.status, result.return_value = JobStatus.COMPLETED, score
    return result
