"""Hydra takes sweepers and launchers from this namespace package only."""

from hybridcast.commands import slurm, sweep


class Sweep(sweep.Sweep):
    pass


class Search(sweep.Search):
    pass


class Slurm(slurm.Slurm):
    pass
