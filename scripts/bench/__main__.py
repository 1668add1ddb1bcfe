import argparse
import os
import platform
import tempfile
from pathlib import Path

import torch

from scripts import bench
from scripts.bench import commands, peers, sites, tables, throughput

PARTS = {
    "start": commands.start,
    "blocks": throughput.blocks,
    "path": throughput.path,
    "loader": throughput.loader,
    "sites": sites.sites,
    "table": tables.table,
    "neuralhydrology": peers.neuralhydrology,
    "neuralforecast": peers.neuralforecast,
}

parser = argparse.ArgumentParser(description=bench.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("parts", nargs="*", metavar="part")
if unknown := set(chosen := parser.parse_args().parts) - PARTS.keys():
    parser.error(f"there is no part {', '.join(unknown)}")
print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}, on {throughput.DEVICE}")
with tempfile.TemporaryDirectory(prefix="bench-") as folder:
    os.environ["HYBRIDCAST_CACHE"] = str(Path(folder, "cache"))
    for name in chosen or PARTS:
        print(f"\n{name}", flush=True)
        Path(folder, name).mkdir()
        PARTS[name](Path(folder, name))
