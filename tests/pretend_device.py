"""A GPU for machines that have none: tensors hold CPU numbers, claim another device, and follow CUDA's rules on mixing.

It sees what Python code does outside the backward pass. It says nothing of a real device's kernels or speed.
"""

from collections import Counter

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
MAY_MIX = ("copy_", "_has_compatible_shallow_copy_type", "_parse_to")


def device_of(tensor):
    return getattr(tensor, "pretended", CPU)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def placed(result, device):
    for tensor in tensors_in(result):
        tensor.pretended = device
    return result


class PretendDevice(TorchFunctionMode):
    """`calls` counts the functions that ran on the device. Its dropout draws from `generator`."""

    def __init__(self, kind):
        super().__init__()
        self.device, self.generator, self.calls = torch.device(kind, 0), torch.Generator(), Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        attribute = getattr(getattr(function, "__self__", None), "__name__", None)
        if (name, attribute) == ("__get__", "device") and device_of(args[0]) != CPU:
            return self.device
        if name == "__set__":
            if attribute == "data":
                placed(args[0], device_of(args[1]))
            return function(*args)
        if name in MAY_MIX:
            return function(*args, **kwargs)
        if name in ("to", "cpu", "type_as"):
            return self.moved(function, args, kwargs)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == self.device.type:
            return placed(function(*args, **kwargs | {"device": CPU}), self.device)
        if all(device_of(tensor) == CPU for tensor in tensors_in((args, kwargs))):
            return function(*args, **kwargs)
        self.check(name, args, kwargs)
        self.calls[name] += 1
        result = self.dropout(*args, **kwargs) if function is F.dropout else function(*args, **kwargs)
        return placed(result, self.device if kwargs.get("device") is None else CPU)

    def moved(self, function, args, kwargs):
        tensor, *options = args
        device, dtype = CPU, tensor.dtype
        if options and isinstance(options[0], Tensor):
            device, dtype = device_of(options[0]), options[0].dtype
        elif function.__name__ == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*options, **kwargs)
            device, dtype = device or device_of(tensor), dtype or tensor.dtype
        device = self.device if device.type == self.device.type else CPU
        return placed(tensor.to(dtype, copy=device != device_of(tensor)), device)

    def check(self, name, args, kwargs):
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert a tensor on {self.device} to numpy")
        operands = tensors_in((args, kwargs))
        if name in ("__getitem__", "__setitem__"):  # Indices may lie on the CPU.
            operands = tensors_in((args[0], args[2:]))
        if any(device_of(tensor) == CPU and tensor.ndim for tensor in operands):
            raise RuntimeError(f"{name} expected all tensors on one device, but found {self.device} and cpu")

    def dropout(self, tensor, p=0.5, training=True, inplace=False):
        if not training or not p:
            return tensor
        return tensor * (torch.rand(tensor.shape, generator=self.generator) >= p) / (1 - p)
