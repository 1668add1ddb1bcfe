"""Reading back what the wandb client wrote offline: protobuf records in LevelDB's log format."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7
ENDS_RECORD = (1, 4)  # A whole record, or the last of its pieces.


@dataclass
class Logged:
    id: str = ""
    name: str = ""
    group: str = ""
    project: str = ""
    status: int | None = None  # None if it was never closed.
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    artifacts: list = field(default_factory=list)

    def steps(self, curve):
        return [row["step"] for row in self.history if curve in row]


def records(path):
    data, position, pieces = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(data):
        if (left := -position % BLOCK) and left < HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pieces += data[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in ENDS_RECORD:
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def logged(path):
    run = Logged()
    for record in records(path):
        match record.WhichOneof("record_type"):
            case "run":
                run.id, run.name = record.run.run_id, record.run.display_name
                run.group, run.project = record.run.run_group, record.run.project
                run.config |= values(record.run.config.update)
            case "history":
                run.history.append(values(record.history.item))
            case "summary":
                run.summary |= values(record.summary.update)
            case "artifact":
                run.artifacts.append(record.artifact)
            case "exit":
                run.status = record.exit.exit_code
    return run


def read(folder):
    """One for each attempt at the run in `folder`, in order."""
    return [logged(path) for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb"))]
