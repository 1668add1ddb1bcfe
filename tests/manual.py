"""Reading the code blocks of the manual's pages, and running them."""

import re
from pathlib import Path

from tests.running import TINY, succeed

ROOT = Path(__file__).parents[1]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))


def blocks_of(page):
    """The language and the code of each fenced block, in order."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)


def commands_in(language, code):
    """The words after `hybridcast` of each command in a block. Blocks that are marked `text` or `bash` don't run."""
    if language not in ("sh", "") or not code.startswith(("hybridcast ", "make ")):
        return []
    return re.findall(r"^hybridcast (.*?)(?:  +#.*)?$", code.replace("\\\n", ""), re.M)


def commands_of(page):
    return [command for block in blocks_of(page) for command in commands_in(*block)]


def figures_of(page):
    return re.findall(r"!\[[^\]]*\]\((.*?)\)", page.read_text(encoding="utf-8"))


def follow(page, run):
    """Do as a reader of a tutorial does: run each Python block as a script of its own, and give `run` each command."""
    for language, code in blocks_of(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), {})
        for command in commands_in(language, code):
            run(command)


def run_small(command, extra=""):
    """Run a command. If it trains, it does so for three steps, with a tiny network and the `extra` keys."""
    size = TINY.replace("model.", "model.network.") if re.search("hybrid|q10", command) else TINY
    size = size.replace("model.depth=1", "") if "model.depth" in command else size
    size = re.sub(r"model\.\S+", "", size) if re.search("model=(trees|linear)", command) else size
    succeed(f"{command} {size} trainer.max_steps=3 {extra}" if command.startswith("train") else command)
