"""The two kinds of file: writing a program with its description, and running the file as a user would."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor
from torch.export import ExportedProgram

from hybridcast.core.errors import UserError, require_extra
from hybridcast.export.graph import Graph

# The name under which a file holds its description.
KEY = "hybridcast.json"
ONNX_OPSET = 20
# An ONNX file is a protocol buffer, which holds up to 2 GiB.
ONNX_MAX_BYTES = 2 * 10**9
Runner = Callable[[list[Tensor]], list[Tensor]]


class Format:
    """A kind of exported file."""

    name: ClassVar[str]
    alternative: ClassVar[str]  # What to do if a model can't be written so.
    usage: ClassVar[list[str]]  # The lines of Python that run it, with a place for the file's name.

    @staticmethod
    def of(path: Path) -> "Format":
        kinds: dict[str, type[Format]] = {".pt2": Program, ".onnx": Onnx}
        if path.suffix not in kinds:
            raise UserError(f"output={path} must end in .pt2, for a torch.export program, or in .onnx.")
        return kinds[path.suffix]()

    def write(self, program: ExportedProgram, graph: Graph, description: str, path: Path) -> None:
        raise NotImplementedError

    def open(self, path: Path) -> Runner:
        """Load a file, and return the function from its inputs to its outputs, both in their order."""
        raise NotImplementedError

    def is_export(self, path: Path) -> bool:
        """Tell whether the file is an earlier export, without running anything that it holds."""
        raise NotImplementedError


class Program(Format):
    name, alternative = "torch.export", "Run the checkpoint with hybridcast predict instead."
    usage: ClassVar[list[str]] = [
        "model = torch.export.load({!r}).module()",
        "outputs = model(*[torch.as_tensor(inputs[each['name']]) for each in description['inputs']])",
    ]

    def write(self, program: ExportedProgram, graph: Graph, description: str, path: Path) -> None:
        program.example_inputs = None  # On a large grid they would outweigh the model.
        torch.export.save(program, path, extra_files={KEY: description})

    def open(self, path: Path) -> Runner:
        module = torch.export.load(path).module()
        return lambda inputs: list(module(*inputs))

    def is_export(self, path: Path) -> bool:
        if not zipfile.is_zipfile(path):
            return False
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(f"/{KEY}") for name in archive.namelist())


class Onnx(Format):
    name, alternative = "ONNX", "Try an output in .pt2, or run the checkpoint with hybridcast predict."
    usage: ClassVar[list[str]] = ["session = onnxruntime.InferenceSession({!r})", "outputs = session.run(None, inputs)"]

    def __init__(self) -> None:
        require_extra("Writing ONNX", "onnx", "onnx", "onnxscript", "onnxruntime")

    def write(self, program: ExportedProgram, graph: Graph, description: str, path: Path) -> None:
        stored = [*program.state_dict.values(), *program.constants.values()]
        if sum(each.nbytes for each in stored if isinstance(each, Tensor)) > ONNX_MAX_BYTES:
            raise UserError("This model is larger than the 2 GB that an ONNX file holds. Give an output in .pt2.")
        names = [port.name for port in graph.outputs]
        converted = torch.onnx.export(program, output_names=names, opset_version=ONNX_OPSET, verbose=False)
        assert converted is not None
        model = converted.model
        for value, port in zip((*model.graph.inputs, *model.graph.outputs), graph.inputs + graph.outputs, strict=True):
            assert value.shape is not None
            value.shape = type(value.shape)(port.shape)
        for node in model.graph.all_nodes():  # These tell of the Python that was traced, and outweigh a small model.
            node.metadata_props.clear()
        model.metadata_props[KEY] = description
        converted.save(path, external_data=False)

    def open(self, path: Path) -> Runner:
        import onnxruntime

        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

        def run(inputs: list[Tensor]) -> list[Tensor]:
            named = {port.name: each.numpy() for port, each in zip(session.get_inputs(), inputs, strict=True)}
            return [torch.from_numpy(each) for each in session.run(None, named)]

        return run

    def is_export(self, path: Path) -> bool:
        return path.is_file() and KEY.encode() in path.read_bytes()
