import json
import socket
import subprocess
import sys

import pytest
from torch.testing import assert_close

import fastrcnn
from tests.processes import PATIENCE, exit_status, running
from tests.tiny import LEARNED, ROOT, TINY, as_arguments, stored
from tests.training.ranks import gradients, save_gradients


def gradients_of_two_ranks(settings, folder):
    with running(save_gradients, 0, settings, folder) as first, running(save_gradients, 1, settings, folder) as second:
        assert (exit_status(first), exit_status(second)) == (0, 0)
    return [stored(folder / f"{rank}.pt") for rank in (0, 1)]


def assert_ranks_have_the_gradient_of_one_process(settings, folder):
    assert_close(gradients_of_two_ranks(settings, folder), [gradients(settings)] * 2, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("model", [{}, {"model.stages": [{"iou": 0.5}, {"iou": 0.6}], "model.neck": "fpn"}])
def test_two_ranks_have_the_gradient_of_one_process(tiny_data, tmp_path, model):
    # More RoIs are wanted than any image has, so the ranks' counts differ.
    settings = tiny_data | model | {"model.dropout": 0, "model.neck_width": 8, "sampling.rois_per_image": 256}
    assert_ranks_have_the_gradient_of_one_process(settings, tmp_path)


def test_two_ranks_learn_proposals_as_one_process_does(tiny_data, tmp_path):
    settings = tiny_data | {"proposals.method": "learned", "model.dropout": 0, "images.crop": 48}
    assert_ranks_have_the_gradient_of_one_process(settings, tmp_path)


def test_two_ranks_keep_bests_network_in_step(tiny_data, tmp_path):
    """Batch norms see each rank's own images, so one process would differ."""
    first, second = gradients_of_two_ranks(tiny_data | LEARNED | {"train.optimizer": "adamw"}, tmp_path)
    assert_close(first, second, atol=0, rtol=0)
    assert any(gradient.any() for name, gradient in first.items() if name.startswith("proposal_head."))


def test_torchrun_scores_each_image_once(tiny_data, learned_run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    settings = tiny_data | {"output_dir": tmp_path, "train.init_from": learned_run / "last.pt", "train.lr": 1e-4}
    command = [*torchrun, f"--master-port={port}", ROOT / "tools/train.py", TINY, *as_arguments(settings)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE).stdout
    assert output.count("Done.") == 1
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["coco_ap50"] > 0
    assert metrics == fastrcnn.evaluate(tmp_path / "last.pt", {"device": "cpu"})
