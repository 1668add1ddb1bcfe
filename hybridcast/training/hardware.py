"""Suiting training to the machine: its accelerator, its subnormal numbers and its memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from hybridcast.layers.noise import Modulation
from hybridcast.layers.stack import Block


def uses_cuda(accelerator: str) -> bool:
    return accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()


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
