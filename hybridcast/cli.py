"""The `hybridcast` program, which runs a command and prints its errors as messages."""

import pkgutil
import sys
from importlib.metadata import version

from hybridcast.core.allocator import tune_memory
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.leases import leasing

# Each function, in hybridcast.commands, takes the rest of the command line.
COMMANDS = {
    "train": "train:main",
    "evaluate": "trained:Evaluate.main",
    "predict": "trained:Predict.main",
    "plot": "plot:Plot.main",
    "inspect": "inspect:main",
    "explain": "trained:Explain.main",
    "export": "trained:Export.main",
    "compare": "compare:main",
}
USAGE = """hybridcast trains models that forecast maps and time series at sites, from the files you already have.

  hybridcast inspect data.path=FILES
      says what your files hold, and prints a command that trains on them
  hybridcast train model=MODEL data=DATA [key=value ...]
      trains a model, scores it against baselines, and writes a run's folder
  hybridcast predict checkpoint=RUN data.path=FILES output=FILE
      forecasts from new data, into a .nc, .zarr or .csv file
  hybridcast evaluate checkpoint=RUN [data.path=FILES]
      scores a trained model on its test split, or on new data
  hybridcast plot checkpoint=RUN [output=FILE]
      draws forecasts beside the truth
  hybridcast explain checkpoint=RUN
      shows which inputs a model relies on, and a hybrid model's parameters
  hybridcast export checkpoint=RUN output=FILE
      writes a model to a .pt2 or .onnx file, which runs without hybridcast
  hybridcast compare FOLDER...
      ranks runs by their validation score

RUN is the folder that train wrote. Each command has its own --help. To try hybridcast on simulated data:
  hybridcast train model=vit data=demo"""


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit status."""
    command = arguments[0] if arguments else "--help"
    try:
        if command in ("--help", "-h", "help"):
            print(USAGE)
        elif command == "--version":
            print(f"hybridcast {version('hybridcast')}")
        elif command in COMMANDS:
            with leasing():
                pkgutil.resolve_name(f"hybridcast.commands.{COMMANDS[command]}")(arguments[1:])
        else:
            raise UserError(f"There is no command {command}. {did_you_mean(command, COMMANDS)}")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def main() -> None:
    tune_memory()
    sys.exit(run(sys.argv[1:]))
