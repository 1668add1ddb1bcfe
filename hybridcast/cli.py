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
USAGE = """hybridcast trains transformers that forecast maps and site series, from the files you already have.

  hybridcast train model=M data=D [key=value ...] [-m]
      fit a model, then score it against baselines
  hybridcast evaluate checkpoint=C [data.path=P] [output=DIR]
      score a checkpoint on its test period, or on P
  hybridcast predict checkpoint=C data.path=P output=F
      write a forecast to .nc, .zarr or .csv
  hybridcast plot checkpoint=C | forecast=FILE [data.path=P] [output=F]
      draw maps, plumes or hydrographs, beside the truth
  hybridcast inspect data=D [data.path=P]
      say what the files hold and what is wrong with them
  hybridcast explain checkpoint=C [data.path=P] [output=DIR]
      show importance, attention and a hybrid's parameters
  hybridcast export checkpoint=C output=F
      write a model to .pt2 or .onnx, which runs without hybridcast
  hybridcast compare DIR... [output=FILE.csv]
      rank runs by validation score

Each command has its own --help. To try it on simulated data:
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
