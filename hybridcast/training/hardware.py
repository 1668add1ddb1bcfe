"""Suiting training to the machine: its accelerator, its precision and its subnormal numbers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from lightning.pytorch.plugins import Precision
from torch import nn


def uses_cuda(accelerator: str) -> bool:
    return accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()


@contextmanager
def without_subnormals() -> Iterator[None]:
    """Flush numbers below 1e-38 to 0. Gradients that fade along a sequence reach them, and slow some CPUs greatly.

    Threads inherit the setting, so it must come before torch's first parallel operation.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def choose_precision(accelerator: str, heavy: bool) -> str:
    """Pick bfloat16 only where the hardware computes in it: emulated, it is many times slower than float32."""
    if uses_cuda(accelerator):
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = heavy and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return "bf16-mixed" if native else "32-true"


class BFloat16Weights(Precision):
    """`bf16-true`: the weights of linear, convolution and embedding layers, and their optimiser state, are bfloat16.

    Lightning's own would also round the data and its statistics, which leaves a pressure in steps of 512 Pa.
    """

    precision = "bf16-true"

    def convert_module(self, module: Any) -> nn.Module:
        self.task = module
        for layer in module.network.modules():
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Embedding):
                layer.to(torch.bfloat16)
        return module

    def forward_context(self) -> AbstractContextManager:
        return torch.autocast(self.task.device.type, torch.bfloat16)
