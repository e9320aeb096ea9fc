"""Real processes, started cheaply: they are forked from a server that has already imported the package."""

import multiprocessing
import os
import resource
import signal
import sys
import time
from contextlib import contextmanager
from unittest.mock import patch

import torch

import fastrcnn.training.train  # noqa: F401 (for the server to preload)
from fastrcnn.cli import main
from fastrcnn.ops.roi_pooling import roi_pool
from tests.tiny import ROOT, TINY, as_arguments

PATIENCE = 120  # seconds; only a failing test waits so long

roi_pool(torch.zeros(1, 1, 2, 2), torch.zeros(1, 4), 1)  # starts numba, once for all the forks
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__])


@contextmanager
def running(target, *arguments):
    process = _context.Process(target=target, args=arguments)
    with patch.dict(os.environ, PYTHONPATH=str(ROOT)):
        process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def exit_status(process):
    process.join(PATIENCE)
    return process.exitcode


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process.is_alive() and time.monotonic() < deadline
        time.sleep(0.002)


def train_command(settings, errors, largest_file=None):
    """`fastrcnn train --resume`, with its standard error in the file `errors`."""
    sys.stderr = errors.open("w", buffering=1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    main(["train", str(TINY), *as_arguments(settings), "--resume"])
