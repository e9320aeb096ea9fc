"""Several processes under torchrun. With one process, each function here does the obvious nothing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fastrcnn.errors import UserError
from fastrcnn.system.threads import core_count


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    torch.set_num_threads(core_count())  # torchrun leaves each rank one thread
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # A rank may wait long for the others' share of the proposals.
    # What is on the host goes through gloo, so that exchanging it never waits for a GPU.
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=2))
    yield
    # Not after an error: this would wait for the other ranks. The process exits, and torchrun ends them.
    dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def own_share[Item](items: Sequence[Item]) -> Sequence[Item]:
    return items[rank() :: world_size()]


def gather[Item](value: Item) -> list[Item]:
    """Every rank's value, on every rank."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def join_shares[Item](share: list[Item]) -> list[Item]:
    """Undo `own_share`: the results for all the items, in their order."""
    shares = gather(share)
    return [shares[index % len(shares)][index // len(shares)] for index in range(sum(map(len, shares)))]


def on_first_rank[Item](work: Callable[[], Item]) -> Item:
    """Run `work` once, and give every rank its result or its refusal."""
    outcome: Any = None
    if rank() == 0:
        try:
            outcome = work()
        except (UserError, OSError) as error:
            outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


@contextmanager
def first_rank_first() -> Iterator[None]:
    """The other ranks enter the block once the first has left it, and so find what it cached."""
    if rank() > 0:
        on_first_rank(lambda: None)
        yield
        return
    try:
        yield
    except (UserError, OSError) as error:
        gather(error)
        raise
    gather(None)


def maximum(value: int) -> int:
    if world_size() == 1:
        return value
    on_host = torch.tensor(value)
    dist.all_reduce(on_host, dist.ReduceOp.MAX)
    return int(on_host)


def mean(value: Tensor) -> Tensor:
    if world_size() > 1:
        value = value / world_size()
        dist.all_reduce(value)
    return value
