"""What each of two ranks runs."""

import os
import signal
import time

import torch

from fastrcnn.errors import UserError
from fastrcnn.system import distributed
from fastrcnn.system.signals import deferred_stop


def as_rank(rank, work, folder):
    torch.distributed.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    try:
        outcome = work(folder)
    except UserError as error:
        outcome = error
    (folder / str(rank)).write_text(str(outcome))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def signal_one_rank_at_step_3(folder):
    with deferred_stop() as request:
        for step in range(1, 100):
            if (distributed.rank(), step) == (1, 3):
                os.kill(os.getpid(), signal.SIGTERM)
            if request.should_stop():
                break
    return step, request.signal_number


def fill_a_cache(folder):
    with distributed.first_rank_first():
        found = (folder / "cache").exists()
        time.sleep(0.2)
        (folder / "cache").touch()
    return found


def refuse_the_data(folder):
    with distributed.first_rank_first():
        raise UserError(f"from rank {distributed.rank()}")
