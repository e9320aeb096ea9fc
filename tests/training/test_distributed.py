import json
import socket
import subprocess
import sys

import pytest
from torch.testing import assert_close

import fastrcnn
from tests.processes import PATIENCE, exit_status, running
from tests.tiny import ROOT, TINY, as_arguments, stored
from tests.training.ranks import gradients, save_gradients


@pytest.mark.parametrize("model", [{}, {"model.stages": [{"iou": 0.5}, {"iou": 0.6}], "model.neck": "fpn"}])
def test_two_ranks_have_the_gradient_of_one_process(tiny_data, tmp_path, model):
    # More RoIs are wanted than any image has, so the ranks' counts differ.
    settings = tiny_data | model | {"model.dropout": 0, "model.neck_width": 8, "sampling.rois_per_image": 256}
    expected = gradients(settings)
    with (
        running(save_gradients, 0, settings, tmp_path) as first,
        running(save_gradients, 1, settings, tmp_path) as second,
    ):
        assert (exit_status(first), exit_status(second)) == (0, 0)
    for rank in (0, 1):
        assert_close(stored(tmp_path / f"{rank}.pt"), expected, atol=1e-5, rtol=1e-3)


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
