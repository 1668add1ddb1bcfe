"""Tracing a graph into a torch.export program that takes a batch of any size."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._dynamo import config
from torch.export import Dim, ExportedProgram

from hybridcast.export.graph import BATCH, Graph, Tensors
from hybridcast.export.operators import PlainOperators

# The packages whose code runs in a graph.
TRACED = tuple(f"hybridcast.{name}" for name in ("data", "layers", "models", "physics", "scores", "tasks"))


def _length(value: Any) -> int:
    return value.shape[0] if isinstance(value, Tensor) else len(value)


@contextmanager
def _symbolic_lengths(graph: Graph) -> Iterator[None]:
    """Let `len(tensor)` stand for any size in the graph's code, including that of a user's own network.

    Python's `len` must return a plain integer, which would fix the batch's size at that of the example.
    """
    own = {kind.__module__ for module in graph.modules() for kind in type(module).__mro__}
    own = {name for name in own if name.partition(".")[0] not in ("builtins", "torch", "lightning")}
    scopes = [vars(each) for name, each in list(sys.modules.items()) if name in own or name.startswith(TRACED)]
    scopes = [scope for scope in scopes if "len" not in scope]
    for scope in scopes:
        scope["len"] = _length
    try:
        yield
    finally:
        for scope in scopes:
            del scope["len"]


@contextmanager
def _without_autocast() -> Iterator[None]:
    """Pass over the blocks that switch autocast off. A program is all in float32, and torch can't store some such."""
    autocast = torch.autocast
    torch.autocast = lambda *_, **__: nullcontext()  # type: ignore[assignment,misc]
    try:
        yield
    finally:
        torch.autocast = autocast  # type: ignore[misc]


def _named(graph: Graph) -> nn.Module:
    """Wrap the graph in a module whose arguments have the names of its inputs, which the program then keeps."""

    class Named(nn.Module):
        def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
            with PlainOperators(), _without_autocast():
                return self.get_submodule("model")(*values)

    names = ["self", *(port.name for port in graph.inputs)]
    arguments = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    Named.forward.__signature__ = inspect.Signature(arguments)  # type: ignore[attr-defined]
    module = Named()
    module.add_module("model", graph)
    return module.eval()


def trace(graph: Graph, example: Tensors) -> ExportedProgram:
    """Trace the graph on the inputs of a call, whose first sample stands for all."""
    # torch takes a dimension of size 1 to be fixed.
    values = tuple(torch.cat([example[port.name][:1]] * 2) for port in graph.inputs)
    batch = Dim(BATCH, min=1)
    shapes = [
        {
            dim: Dim.DYNAMIC(min=port.least) if dim else batch
            for dim, size in enumerate(port.shape)
            if isinstance(size, str)
        }
        for port in graph.inputs
    ]
    # With a batch of any size, torch's cache of shapes costs more time than it saves.
    with _symbolic_lengths(graph), config.patch(fake_tensor_cache_enabled=False):
        program = torch.export.export(_named(graph), values, dynamic_shapes=shapes, strict=False)
    for name, weight in program.state_dict.items():  # Results without a gradient convert to NumPy as they are.
        if isinstance(weight, nn.Parameter):
            program.state_dict[name] = nn.Parameter(weight.detach(), requires_grad=False)
    for module in program.graph_module.modules():
        if isinstance(module, fx.GraphModule):
            _prune(module)
    return program


def _prune(module: fx.GraphModule) -> None:
    """Remove what no output needs, and what the conversion to ONNX would stumble over."""
    for node in list(module.graph.nodes):
        node.meta.pop("stack_trace", None)  # It would tell of this machine's folders.
        if node.target == torch.ops.aten._assert_tensor_metadata.default:  # It only repeats a tensor's type.
            module.graph.erase_node(node)
        elif node.target == torch.ops.aten.clamp.default and node.meta["val"].is_floating_point():
            # Within a loop, the conversion to ONNX fails on a bound that is a whole number.
            node.args = tuple(float(each) if isinstance(each, int) else each for each in node.args)
    module.graph.eliminate_dead_code()
    module.recompile()
