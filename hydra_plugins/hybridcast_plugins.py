"""Hydra takes sweepers and launchers from this namespace package only."""

from hybridcast.commands import search, slurm, sweep


class Sweep(sweep.Sweep):
    pass


class Search(search.Search):
    pass


class Slurm(slurm.Slurm):
    pass
