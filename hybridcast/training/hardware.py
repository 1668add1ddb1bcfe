"""Choosing precision and compilation for the machine."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from hybridcast.layers.stack import Block

log = logging.getLogger(__name__)
# Compiling takes some tens of seconds, which a shorter run doesn't win back.
COMPILE_FROM_STEPS = 1500


def uses_cuda(accelerator: str) -> bool:
    return accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()


def choose_precision(accelerator: str, heavy: bool) -> str:
    """bfloat16 only where the hardware computes in it: emulated, it is many times slower than float32."""
    if uses_cuda(accelerator):
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = heavy and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return "bf16-mixed" if native else "32-true"


@contextmanager
def without_subnormals() -> Iterator[None]:
    """Gradients that fade along a sequence reach numbers below 1e-38, which some CPUs take many times longer over.

    Threads inherit the setting, so it must come before torch's first parallel operation.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def compile_blocks(network: nn.Module) -> None:
    """Compile the blocks' training passes. They share one graph, so depth adds no compile time.

    Where there is no working compiler, torch says so in its log and runs them as they are.
    """
    torch._dynamo.config.suppress_errors = True
    logging.getLogger("torch._dynamo").setLevel(logging.ERROR)
    for block in network.modules():
        if isinstance(block, Block):
            eager, compiled = block.forward, torch.compile(block.forward, dynamic=False)
            block.forward = lambda *args, block=block, eager=eager, compiled=compiled, **kwargs: (  # type: ignore[method-assign]
                compiled if block.training else eager
            )(*args, **kwargs)
