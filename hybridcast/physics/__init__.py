"""Process models and their time loop. The names below are the public interface for writing one's own."""

from hybridcast.physics.process import Forcing, Output, Parameter, Process, State

__all__ = ["Forcing", "Output", "Parameter", "Process", "State"]
