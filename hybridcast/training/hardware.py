"""Choosing precision, compilation and recomputation for the machine."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from hybridcast.layers.noise import Modulation
from hybridcast.layers.stack import Block, Stack

log = logging.getLogger(__name__)
# Passes through the network. Compiling takes some tens of seconds, which a shorter run doesn't win back.
COMPILE_FROM_PASSES = 1200
# One graph runs about a tenth faster than one for each block, and takes some seconds a block longer to compile.
WHOLE_UP_TO_BLOCKS = 4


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


def has_compiler() -> bool:
    """Torch builds its kernels, or on a GPU their launchers, with the system's compiler."""
    return any(map(shutil.which, filter(None, (os.environ.get("CXX"), "g++", "clang++", "cl"))))


def compile_stacks(network: nn.Module, recomputing: bool = False) -> None:
    """Compile the training passes. A deep or recomputed stack's blocks share one graph, so depth adds no compile time.

    Where the compiler fails, torch says so in its log and runs them as they are.
    """
    torch._dynamo.config.suppress_errors = True
    logging.getLogger("torch._dynamo").setLevel(logging.ERROR)
    for stack in network.modules():
        if isinstance(stack, Stack):
            for part in stack.blocks if recomputing or len(stack.blocks) > WHOLE_UP_TO_BLOCKS else [stack]:
                part.forward = partial(_by_mode, part, part.forward, torch.compile(part.forward, dynamic=False))


def _by_mode(
    part: nn.Module, eager: Callable[..., Tensor], compiled: Callable[..., Tensor], *args: Any, **kwargs: Any
) -> Tensor:
    return (compiled if part.training else eager)(*args, **kwargs)


def recompute_blocks(network: nn.Module) -> None:
    """Activation checkpointing: a block keeps only its input, and runs again in the backward pass."""
    for block in network.modules():
        if isinstance(block, Block):
            places = [module for module in block.modules() if isinstance(module, Modulation)]
            block.forward = partial(_recomputed, block.forward, places)  # type: ignore[method-assign]


def _recomputed(forward: Callable[..., Tensor], places: list[Modulation], *args: Any, **kwargs: Any) -> Tensor:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    noise = [place.value for place in places]

    def with_its_noise(*args: Any, **kwargs: Any) -> Tensor:
        """By the backward pass, an ensemble has gone on to other members."""
        present = [place.value for place in places]
        try:
            for place, value in zip(places, noise, strict=True):
                place.value = value
            return forward(*args, **kwargs)
        finally:
            for place, value in zip(places, present, strict=True):
                place.value = value

    return checkpoint(with_its_noise, *args, use_reentrant=False, **kwargs)
