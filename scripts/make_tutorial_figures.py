"""Run the tutorials at full size, and put the figures that they draw beside their pages.

    python -m scripts.make_tutorial_figures [river-forecast ...]

Each one runs in runs/tutorials/NAME, where its transcript is kept as output.txt. The lines of output that a page shows
and that were not printed this time are listed, so that the page can be brought up to date.
"""

import argparse
import io
import shutil
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path

from PIL import Image

from tests.manual import ROOT, TUTORIALS, blocks_of, figures_of, follow
from tests.running import succeed

WIDTH = 1200  # pixels


def run_aloud(command: str) -> None:
    started = time.process_time()
    outcome = succeed(command)
    print(f"$ hybridcast {command}\n{outcome.err}{outcome.out}[{time.process_time() - started:.0f} CPU-seconds]\n")


def save_small(source: Path, destination: Path) -> None:
    picture = Image.open(source).convert("RGB")
    picture.thumbnail((WIDTH, 2 * WIDTH), Image.Resampling.LANCZOS)
    picture.quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE).save(destination, optimize=True)


def outdated_lines(page: Path, transcript: str) -> list[str]:
    """Return the lines of the page's `console` blocks that the transcript lacks, however they are wrapped."""
    printed = " ".join(transcript.split())
    shown = [line for language, code in blocks_of(page) if language == "console" for line in code.splitlines()]
    return [line for line in shown if " ".join(line.split()).strip(". ") not in printed]


def remake(page: Path) -> None:
    folder = ROOT / "runs" / "tutorials" / page.stem
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with chdir(folder), redirect_stdout(io.StringIO()) as transcript:
        try:
            follow(page, run_aloud)
        finally:
            Path("output.txt").write_text(transcript.getvalue(), encoding="utf-8")
    for name in figures_of(page):
        save_small(folder / name, page.parent / name)
    print(f"{page.name}: drew {', '.join(figures_of(page))}", flush=True)
    for line in outdated_lines(page, transcript.getvalue()):
        print(f"  not printed: {line}")


if __name__ == "__main__":
    pages = {page.stem: page for page in TUTORIALS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(pages)}; by default all")
    for name in parser.parse_args().names or pages:
        remake(pages[name])
