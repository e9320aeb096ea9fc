from unittest.mock import Mock

import pytest
import torch

from fastrcnn.system.distributed import process_group
from tests.processes import exit_status, running
from tests.system import ranks


@pytest.mark.parametrize(
    ("work", "outcomes"),
    [
        (ranks.signal_one_rank_at_step_3, ["(3, 15)", "(3, 15)"]),
        (ranks.fill_a_cache, ["False", "True"]),
        (ranks.refuse_the_data, ["from rank 0", "from rank 0"]),
    ],
)
def test_two_ranks(tmp_path, work, outcomes):
    with running(ranks.as_rank, 0, work, tmp_path) as first, running(ranks.as_rank, 1, work, tmp_path) as second:
        assert (exit_status(first), exit_status(second)) == (0, 0)
    assert [(tmp_path / rank).read_text() for rank in "01"] == outcomes


def test_a_failing_rank_does_not_wait_for_the_others(monkeypatch):
    group = Mock(is_initialized=lambda: False)
    monkeypatch.setattr("fastrcnn.system.distributed.dist", group)
    monkeypatch.setattr(torch, "set_num_threads", Mock())
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(MemoryError), process_group(torch.device("cpu")):
        raise MemoryError
    group.destroy_process_group.assert_not_called()
    with process_group(torch.device("cpu")):
        pass
    group.destroy_process_group.assert_called_once()
