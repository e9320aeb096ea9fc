import shutil

import pytest
import torch

from fastrcnn.checkpoint import read_checkpoint
from fastrcnn.errors import UserError
from fastrcnn.refit.compress import compress
from tests.untrained import planes, random_rois, saved, untrained


@torch.no_grad()
def fc7_features(path, pixels):
    """Of every stage."""
    model = read_checkpoint(path).network()
    torch.manual_seed(0)
    pooled = model.pooler(model.encode_pixels(pixels), random_rois(50, 96, 96))
    return torch.stack([stage.hidden(pooled) for stage in model.stages])


def tiny(folder, config):
    source, images = untrained(folder, config)
    return saved(source, folder / "in.pt"), planes(images[0].path)


def test_full_rank_equals_the_original_even_twice(tmp_path):
    path, pixels = tiny(tmp_path, "cascade")
    compress(path, tmp_path / "once.pt", 1, 1)
    compress(tmp_path / "once.pt", tmp_path / "twice.pt", 1, 1)
    torch.testing.assert_close(fc7_features(tmp_path / "twice.pt", pixels), fc7_features(path, pixels))


def test_training_images_lower_the_error_and_their_absence_is_said(tmp_path, capsys):
    path, pixels = tiny(tmp_path, "custom")
    compress(path, tmp_path / "guided.pt")
    assert "Without data.train" not in capsys.readouterr().out
    shutil.rmtree(tmp_path / "shapes")
    compress(path, tmp_path / "plain.pt")
    assert "Without data.train" in capsys.readouterr().out

    original, guided, plain = (fc7_features(tmp_path / f"{name}.pt", pixels) for name in ("in", "guided", "plain"))
    assert (guided - original).norm() < (plain - original).norm() / 2
    result = read_checkpoint(tmp_path / "guided.pt")
    assert result.description.heads.ranks == (16, 4) and result.training is None


def test_mistakes_are_named(tmp_path):
    path, _ = tiny(tmp_path, "custom")
    with pytest.raises(UserError, match="--fc6"):
        compress(path, tmp_path / "out.pt", 0, 1)
    with pytest.raises(UserError, match="also an input"):
        compress(path, path)
