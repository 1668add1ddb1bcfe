"""Process models and their time loop. To write one, subclass `Process` and declare its quantities with the others."""

from hybridcast.physics.process import Forcing, Output, Parameter, Process, State

__all__ = ["Forcing", "Output", "Parameter", "Process", "State"]
