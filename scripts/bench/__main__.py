import argparse
import os
import platform
import tempfile
from pathlib import Path

import torch

from scripts import bench
from scripts.bench import commands, export, grids, peers, sharding, sites, size, tables, throughput, trees

PARTS = {
    "start": commands.start,
    "blocks": throughput.blocks,
    "path": throughput.path,
    "loader": throughput.loader,
    "sites": sites.sites,
    "table": tables.table,
    "windows": grids.windows,
    "quarter_degree": grids.quarter_degree,
    "fsdp": sharding.fsdp,
    "trees": trees.trees,
    "export": export.export,
    "neuralhydrology": peers.neuralhydrology,
    "neuralforecast": peers.neuralforecast,
}
# These take many minutes or tens of GB of disk, so they run only when they are named.
ON_REQUEST = {"memory": size.memory, "upscaling": size.upscaling, "scaling": size.scaling}

parser = argparse.ArgumentParser(description=bench.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("parts", nargs="*", metavar="part")
if unknown := set(chosen := parser.parse_args().parts) - PARTS.keys() - ON_REQUEST.keys():
    parser.error(f"there is no part {', '.join(unknown)}")
print(f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}, on {throughput.DEVICE}")
with tempfile.TemporaryDirectory(prefix="bench-") as folder:
    os.environ["HYBRIDCAST_CACHE"] = str(Path(folder, "cache"))
    for name in chosen or PARTS:
        print(f"\n{name}", flush=True)
        Path(folder, name).mkdir()
        (PARTS | ON_REQUEST)[name](Path(folder, name))
