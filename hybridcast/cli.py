"""The command table, and errors turned into messages."""

import pkgutil
import sys
from importlib.metadata import version

from hybridcast.core.errors import UserError, did_you_mean

# Each is the function `main` of hybridcast.commands.NAME, which takes the rest of the command line.
COMMANDS = {
    "train": ("model=M data=D [key=value ...] [-m]", "fit a model, then score it against baselines"),
    "evaluate": ("checkpoint=C [data.path=P] [output=DIR]", "score a checkpoint on its test period, or on P"),
    "predict": ("checkpoint=C data.path=P output=F", "write a forecast to .nc, .zarr or .csv"),
    "inspect": ("data=D [data.path=P]", "say what the files hold and what is wrong with them"),
    "explain": ("checkpoint=C [data.path=P] [output=DIR]", "show importance, attention and a hybrid's parameters"),
    "compare": ("DIR... [output=FILE.csv]", "rank runs by validation score"),
}


def usage() -> str:
    rows = [f"  hybridcast {name} {arguments}\n      {purpose}" for name, (arguments, purpose) in COMMANDS.items()]
    return "\n".join(
        [
            "hybridcast trains transformers that forecast maps and site series, from the files you already have.\n",
            *rows,
            "\nEach command has its own --help. To try it on simulated data:\n  hybridcast train model=vit data=demo",
        ]
    )


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit status."""
    command = arguments[0] if arguments else "--help"
    try:
        if command in ("--help", "-h", "help"):
            print(usage())
        elif command == "--version":
            print(f"hybridcast {version('hybridcast')}")
        elif command in COMMANDS:
            pkgutil.resolve_name(f"hybridcast.commands.{command}:main")(arguments[1:])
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
    sys.exit(run(sys.argv[1:]))
