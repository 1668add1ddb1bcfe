"""A user's own network that meets trouble on request, and a task. Tests copy this file into their working folder."""

import os
import signal
import time
from pathlib import Path

from hybridcast.models.layouts import SeriesLayout
from hybridcast.models.series import LSTM, Framing
from hybridcast.tasks import SeriesTask


class Troubled(LSTM):
    def __init__(
        self,
        layout: SeriesLayout,
        framing: Framing,
        *,
        width: int,
        depth: int,
        dropout: float,
        copies: int,
        trouble: str = "none",
    ):
        super().__init__(layout, framing, width=width, depth=depth, dropout=dropout, copies=copies)
        self.trouble, self.batches = trouble, 0

    def run(self, series, statics):
        self.batches += self.training
        last_rank = int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1
        if self.training and self.batches >= 3 and last_rank:
            if self.trouble == "raise":
                raise ZeroDivisionError("a bug in the network")
            if self.trouble == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            # It crawls until a test has sent its signal and removed the file.
            if Path("hold").exists() and "SLURM_RESTART_COUNT" not in os.environ:
                Path("holding").touch()
                time.sleep(0.5)
        return super().run(series, statics)


class Calm(SeriesTask):
    """Trains without the noise on the summaries and the sites' codes, which differs between ranks and devices."""

    def __init__(self, info, settings):
        super().__init__(info, settings)
        self.summaries.eval()
        self.identity.eval()
