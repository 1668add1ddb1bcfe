"""Running a function in child processes: the ranks of one node, or a sweep's run, whose crash must spare the others.

They are forked from a server that has imported the libraries, so they start at once. Unlike Lightning's own children
they don't read the command line again, which would repeat a whole sweep in each.
"""

import gc
import multiprocessing
import os
import platform
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from hybridcast.core.allocator import tune_memory
from hybridcast.core.errors import UserError
from hybridcast.core.signals import Stopped, requested, stoppable

T = TypeVar("T")
PRELOADED = ["hybridcast.commands.train", "hybridcast.training.run", "torch._dynamo"]
# How long the other ranks get to end by themselves once one has failed, or has stopped.
SECONDS_AFTER_FAILURE, SECONDS_AFTER_STOP = 15, 300


class Crash(Exception):
    """Holds the traceback of an error in another process."""


def process_context() -> Any:
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    return context


def rank_environments(count: int) -> list[dict[str, str]]:
    """Return, for each of `count` ranks on this node, the environment variables that torchrun would set."""
    if count == 1:
        return [{}]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    leader = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    node = {"NODE_RANK": "0", "WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    return [leader | node | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]


def in_processes(function: Callable[[], T], count: int) -> T:
    """Run the function in `count` processes and return the first one's result. Requests to stop are passed on."""
    context = process_context()
    children, outcomes = {}, {}  # Both are keyed by the reading end of each child's pipe.
    try:
        for variables in rank_environments(count):
            reader, writer = context.Pipe(duplex=False)
            child = context.Process(target=_run_child, args=(function, os.environ | variables, writer))
            child.start()
            writer.close()
            children[reader] = child
        with stoppable(deferring=True):
            outcomes = _collect(children)
    finally:
        for reader, child in children.items():
            child.join(SECONDS_AFTER_FAILURE if reader in outcomes else 0)
            child.kill()
            child.join()
            reader.close()
    if errors := [outcome for outcome in outcomes.values() if isinstance(outcome, BaseException)]:
        # A rank's failure crashes the ranks that wait for it, so any other kind of error is the likelier cause.
        cause = next((error for error in errors if not isinstance(error, Crash)), errors[0])
        raise UserError(f"The run was stopped by {cause.signal.name}.") if isinstance(cause, Stopped) else cause
    return outcomes[next(iter(children))]


def _collect(children: dict[Any, Any]) -> dict[Any, Any]:
    """Wait for each child's result or error, but only for a limited time once one of them has ended early."""
    outcomes: dict[Any, Any] = {}
    deadline = float("inf")
    # On Windows the console gives Ctrl-C to every process, and `terminate` would kill them before they had saved.
    signalled = platform.system() == "Windows"
    while len(outcomes) < len(children) and time.monotonic() < deadline:
        if requested() and not signalled:
            signalled = True
            for child in children.values():
                child.terminate()
        for reader in wait(list(children.keys() - outcomes.keys()), timeout=0.2):
            outcomes[reader] = outcome = _receive(reader, children[reader])
            if isinstance(outcome, BaseException):
                seconds = SECONDS_AFTER_STOP if isinstance(outcome, Stopped) else SECONDS_AFTER_FAILURE
                deadline = min(deadline, time.monotonic() + seconds)
    return outcomes


def _receive(reader: Any, child: Any) -> Any:
    try:
        return reader.recv()
    except EOFError:
        child.join()
    if child.exitcode >= 0:
        return UserError(f"The training process exited with status {child.exitcode}.")
    hint = " That is often for lack of memory: try a smaller data.batch_size." if child.exitcode == -9 else ""
    return UserError(f"The training process was killed by {signal.Signals(-child.exitcode).name}.{hint}")


def _run_child(function: Callable[[], Any], environment: dict[str, str], writer: Connection) -> None:
    os.environ.clear()
    os.environ.update(environment)
    gc.freeze()  # Searching the libraries for garbage would copy all the pages that this process shares.
    tune_memory()
    # A loader's workers start as they would in any other process, and must not hold the pipe open.
    multiprocessing.set_start_method(None, force=True)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=writer.close)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        with stoppable():
            outcome = function()
    except (UserError, Stopped) as error:
        outcome = error
    except Exception:
        outcome = Crash(traceback.format_exc())
    writer.send(outcome)


def _die_with_parent() -> None:
    """Exit when the parent does, because an orphan would write to a folder that the next attempt has taken over."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
