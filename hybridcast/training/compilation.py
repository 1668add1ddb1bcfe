"""Compiling a transformer's training passes, and training without that where the compiler fails."""

import logging
import os
import shutil
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor, nn

from hybridcast.layers.stack import Stack

log = logging.getLogger(__name__)
# Passes through the network. Compiling takes some tens of seconds, which a shorter run doesn't win back.
COMPILE_FROM_PASSES = 1200
COMPILE_FROM_SECONDS = 180
# One graph runs about a tenth faster than one for each block, and takes some seconds a block longer to compile.
WHOLE_UP_TO_BLOCKS = 4


def has_compiler() -> bool:
    """Look for the system's compiler, with which torch builds its kernels or, on a GPU, their launchers."""
    return any(map(shutil.which, filter(None, (os.environ.get("CXX"), "g++", "clang++", "cl"))))


def compiler_fault(device: torch.device) -> str | None:
    """Compile and run one small kernel, and return why that failed, or None if it worked."""
    try:
        torch.compile(lambda x: x.exp() + 1, dynamic=False)(torch.zeros(64, device=device))
    except Exception as error:
        return reason(error)
    return None


def reason(error: Exception) -> str:
    """Pick the compiler's own complaint out of torch's long message."""
    lines = str(getattr(error, "inner_exception", error)).strip().splitlines() or [type(error).__name__]
    complaints = [line[line.index("error: ") :] for line in lines if "error: " in line]
    return textwrap.shorten((complaints or lines)[0], 200)


class CompiledStacks:
    """Compiles the training passes of a network's stacks. A pass that fails to compile runs as it is.

    A deep or recomputed stack's blocks share one graph, so depth adds no compile time.
    """

    def __init__(self, network: nn.Module, recomputing: bool = False) -> None:
        self.enabled = True
        self.fault: str | None = None
        # Otherwise the backward graph is compiled in the backward pass, where nothing can take its place.
        torch._functorch.config.force_non_lazy_backward_lowering = True
        logging.getLogger("torch._dynamo").setLevel(logging.ERROR)
        for stack in network.modules():
            if isinstance(stack, Stack):
                for part in stack.blocks if recomputing or len(stack.blocks) > WHOLE_UP_TO_BLOCKS else [stack]:
                    part.forward = partial(self.run, part, part.forward, torch.compile(part.forward, dynamic=False))

    def run(
        self, part: nn.Module, eager: Callable[..., Tensor], compiled: Callable[..., Tensor], *args: Any, **kwargs: Any
    ) -> Tensor:
        if not (self.enabled and part.training):
            return eager(*args, **kwargs)
        if self.fault:
            # A block that is recomputed must run as it did the first time, so graphs that exist stay in use.
            with torch.compiler.set_stance("eager_on_recompile"):
                return compiled(*args, **kwargs)
        try:
            return compiled(*args, **kwargs)
        except torch._dynamo.exc.TorchDynamoException as error:
            self.fault = reason(error)
        return eager(*args, **kwargs)
