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
from hybridcast.commands.stages import CONCLUSION, stages_of, submitted_stage
from hybridcast.commands.sweep import plan_jobs
from hybridcast.core.errors import UserError
from hybridcast.core.record import ERROR, Record, lacks_refit
from hybridcast.core.signals import Stopped
from hybridcast.core.terminal import show_notices, shown
from hybridcast.training.ranks import check_ranks, requested_ranks

log = logging.getLogger(__name__)
# submitit takes these keys, which every scheduler has, as they are. It wants the others with the prefix slurm_.
COMMON = ("name", "timeout_min", "mem_gb", "nodes", "tasks_per_node", "cpus_per_task", "gpus_per_node")
# sbatch's flags that show each task only its own GPU.
BINDING_FLAGS = ("gpus-per-task", "ntasks-per-gpu", "tres-per-task", "gpu-bind")
MAX_SECONDS_BETWEEN_POLLS = 30


class Slurm(SlurmLauncher):
    def __call__(self, stage: int, *arguments: Any) -> None:
        """Run one of the job's tasks. The result goes to the run's folder, and the exit status to SLURM."""
        show_notices()
        submitted_stage.set(stage)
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
        check_submittable(params)
        runs = dict(enumerate(job_overrides, initial_job_idx))
        # A run whose settings are wrong has no job here, and fails in its turn.
        staged = {job.number: stages_of(job) for job in jobs}
        pending = {number: stages.begin() for number, stages in staged.items()}
        parts = [(number, part) for number in runs for part in pending.get(number, [0])]
        conclusions = [(number, CONCLUSION) for number in runs if number in staged and staged[number].has_conclusion]
        first = self.submit(params, runs, parts)
        after = {"dependency": f"afterany:{array_id(first)}"} if first else {}
        waiting = params | {"additional_parameters": params["additional_parameters"] | after}
        later = self.submit(waiting, runs, conclusions)
        submitted, arrays = [*first, *later], [array_id(each) for each in (first, later) if each]
        sweep = Path(self.config.hydra.sweep.dir)
        count = params["gpus_per_node"] or params["gpus_per_task"] or gpus_in(params["gres"] or "")
        gpus = f"{count} GPU(s)" if count else "no GPUs (see trainer.accelerator)"
        stages = f" {len(first)} job(s) train, and then {len(later)} pool the folds or refit." if later else ""
        log.info(
            f"Submitted {len(runs)} run(s) as SLURM job {' and '.join(arrays)}, each on {params['nodes']} node(s) with "
            f"{params['tasks_per_node']} task(s) and {gpus} a node.{stages} "
            f"The logs are in {shown(sweep / 'slurm')}.\n"
            f"This command waits for them. Ctrl-C or logging out leaves them running; `scancel {' '.join(arrays)}` "
            f"stops them. To see the results later:\n  {pasteable('hybridcast', 'compare', str(shown(sweep)))}"
        )
        wait_for([each.job_id for each in submitted])
        folders = {job.number: job.folder for job in jobs}
        logs = {number: each.paths.stdout for (number, _), each in zip([*parts, *conclusions], submitted, strict=True)}
        return [read_result(folders.get(number) or sweep / str(number), runs[number], logs[number]) for number in runs]

    def submit(
        self, params: dict[str, Any], runs: dict[int, Sequence[str]], stages: list[tuple[int, int]]
    ) -> list[Any]:
        """Submit an array with a job for each of the `stages`, which are pairs of a run's and a part's number."""
        import submitit

        if not stages:
            return []
        params = dict(params)
        logs = Path(params.pop("submitit_folder")).absolute()
        executor = submitit.AutoExecutor(logs, "slurm", slurm_max_num_timeout=params.pop("max_num_timeout"))
        executor.update_parameters(
            slurm_srun_args=["--kill-on-bad-exit"],  # The other ranks would wait for a dead one.
            **{key if key in COMMON else f"slurm_{key}": value for key, value in params.items()},
        )
        state = Singleton.get_state()
        calls = [(stage, list(runs[number]), "hydra.sweep.dir", number, "", state) for number, stage in stages]
        try:
            return executor.map_array(self, *zip(*calls, strict=True))
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"SLURM refused the job. Check the hydra.launcher.* keys.\n{error}".strip()) from error


def check_submittable(params: dict[str, Any]) -> None:
    if not shutil.which("sbatch"):
        raise UserError("hydra/launcher=slurm needs SLURM's sbatch, which isn't here. Run it on a login node.")
    if 60 * params["timeout_min"] <= params["signal_delay_s"]:
        raise UserError(
            f"hydra.launcher.timeout_min={params['timeout_min']} leaves no time to train, because a job stops "
            f"hydra.launcher.signal_delay_s={params['signal_delay_s']} seconds before it. Raise the one or lower "
            "the other."
        )


def array_id(jobs: list[Any]) -> str:
    return jobs[0].job_id.partition("_")[0]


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
    elif (score := Record.read(folder).validation_score) is None or lacks_refit(folder):
        result.return_value = UserError(f"Its job ended before it did. See {shown(job_log)}.")
    else:
        result.status, result.return_value = JobStatus.COMPLETED, score
    return result
