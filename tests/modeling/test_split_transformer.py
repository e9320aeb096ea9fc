import pytest
import timm
import torch
from torch.testing import assert_close

from fastrcnn.config.schema import ModelConfig
from fastrcnn.modeling.backbones.build import build_backbone
from fastrcnn.modeling.backbones.timm_models import describe_architecture


def transformer(**options):
    torch.manual_seed(0)
    return timm.create_model("test_vit", dynamic_img_size=True, num_classes=0, **options).eval()


@pytest.mark.parametrize("options", [{}, {"reg_tokens": 2}, {"class_token": False, "global_pool": "avg"}])
def test_frozen_blocks_run_apart_and_the_maps_are_timms_own(options):
    in_stages = describe_architecture("test_vit").in_stages
    backbone = build_backbone(ModelConfig(frozen_stages=2), transformer(**options), in_stages)
    pixels = torch.randint(256, (2, 3, 64, 96), dtype=torch.uint8)
    reference = transformer(**options)
    expected = reference.forward_intermediates(backbone.normalise(pixels), 1, norm=True, intermediates_only=True)

    frozen_maps = backbone.frozen_maps(pixels)

    assert frozen_maps[0].shape[2:] == (4, 6) and not frozen_maps[0].requires_grad
    assert_close(backbone(frozen_maps), expected, atol=1e-4, rtol=1e-4)
    trained = [weight for weight in backbone.parameters() if weight.requires_grad]
    assert len(trained) == len([*reference.blocks[2:].parameters(), *reference.norm.parameters()])


@pytest.mark.parametrize(
    "settings", [{"frozen_stages": "all"}, {"frozen_stages": 0}, {"neck": "fusion"}, {"joined_depths": 3}]
)
def test_other_transformers_keep_their_weights_names(settings):
    old, new = (build_backbone(ModelConfig(**settings), transformer(), in_stages) for in_stages in (False, True))
    assert list(old.state_dict()) == list(new.state_dict())
