import copy

import pytest
import timm
import torch
from timm.models.vgg import VGG, ConvMlp
from torch import nn
from torch.testing import assert_close

from fastrcnn.config.schema import Config, ModelConfig
from fastrcnn.errors import UserError
from fastrcnn.modeling import build
from fastrcnn.modeling.backbones.build import build_backbone
from fastrcnn.modeling.backbones.fast_layers import for_inference, use_fast_layers
from fastrcnn.modeling.backbones.timm_models import describe_architecture, load_timm_model


def seasoned(name):
    """A timm model whose norms do something, as a trained one's do."""
    torch.manual_seed(0)
    model = load_timm_model(name, "random").eval()
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for tensor in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
                tensor.uniform_(0.3, 1)
    return model


def timm_backbone(model, stride, frozen, neck="none", neck_width=8, joined_depths=1):
    config = ModelConfig(
        stride=stride, frozen_stages=frozen, neck=neck, neck_width=neck_width, joined_depths=joined_depths
    )
    return build_backbone(config, model, describe_architecture(model.pretrained_cfg["architecture"]).in_stages)


def small_vgg():
    vgg = VGG([4, "M", 4, "M", 4, "M", 4, "M", 6, "M"], num_classes=0, mlp_ratio=1 / 256)
    vgg.pre_logits = ConvMlp(6, 16, drop_rate=0)
    vgg.pretrained_cfg = timm.get_pretrained_cfg("vgg16").to_dict()
    return vgg


def normalised(model, pixels):
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    return (pixels / 255 - mean) / std


def random_pixels(height=64, width=96):
    return torch.randint(256, (1, 3, height, width), dtype=torch.uint8)


@pytest.mark.parametrize("frozen", [0, 2, "all"])
@pytest.mark.parametrize(("name", "index"), [("test_resnet", 3), ("test_vit", -1), ("test_efficientnet", 3)])
def test_maps_are_timms_own_in_training_and_at_test(name, index, frozen):
    model, pixels = seasoned(name), random_pixels()
    expected = model.forward_intermediates(normalised(model, pixels), norm=True, intermediates_only=True)[index]
    backbone = timm_backbone(model, 16, frozen).train()
    assert (backbone.strides, backbone.channels) == ([16], expected.shape[1])
    for twin in (backbone, for_inference(backbone, torch.float32)):
        assert_close(twin(twin.frozen_maps(pixels)), [expected], atol=1e-4, rtol=1e-4)


def test_every_convolution_of_a_random_resnet_can_learn():
    backbone = timm_backbone(load_timm_model("test_resnet", "random"), 16, 0)
    backbone(backbone.frozen_maps(random_pixels()))[0].sum().backward()
    assert all(weight.grad.any() for weight in backbone.parameters() if weight.requires_grad)


def test_folded_norms_pass_the_same_gradient():
    model, pixels = seasoned("test_resnet"), random_pixels()
    plain, weight = copy.deepcopy(model), model.layer2[0].conv1.weight
    backbone = timm_backbone(model, 16, 2)
    backbone(backbone.frozen_maps(pixels))[0].mean().backward()
    plain.forward_intermediates(normalised(plain, pixels), intermediates_only=True)[3].mean().backward()
    assert_close(weight.grad, plain.layer2[0].conv1.weight.grad, atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "frozen", "trained"),
    [
        ("test_resnet", ("conv1", "layer1"), "layer2"),
        ("test_vit", ("patch_embed", "pos_embed", "blocks.1"), "blocks.2"),
    ],
)
def test_only_the_first_stages_are_frozen(name, frozen, trained):
    model = seasoned(name)
    weights = {key: weight for key, weight in model.named_parameters() if weight.ndim > 1}
    timm_backbone(model, 16, 2)
    assert {weight.requires_grad for key, weight in weights.items() if key.startswith(frozen)} == {False}
    assert {weight.requires_grad for key, weight in weights.items() if key.startswith(trained)} == {True}


@pytest.mark.parametrize("frozen", [0, 3, "all"])
def test_a_pyramid_gets_each_of_timms_levels(frozen):
    model, pixels = seasoned("test_resnet"), random_pixels()
    levels = model.forward_intermediates(normalised(model, pixels), intermediates_only=True)[1:]
    backbone = timm_backbone(model, 32, frozen, "fpn", 8)
    assert backbone.strides == [4, 8, 16, 32]
    assert_close(backbone(backbone.frozen_maps(pixels)), backbone.neck(levels), atol=1e-3, rtol=1e-3)


def test_a_whole_image_roi_gives_vggs_own_fc7(monkeypatch):
    torch.manual_seed(0)
    vgg = small_vgg()
    pixels = random_pixels(224, 224)
    expected = vgg(normalised(vgg, pixels))
    monkeypatch.setattr(build, "load_timm_model", lambda *_: vgg)
    network = build.build_network(build.describe_network(Config(), ("a", "b"))).eval()
    pooled = network.pooler(network.encode_pixels(pixels[0]), torch.tensor([[0.0, 0, 208, 208]]))  # cells 0 to 13
    assert expected.std() > 0
    assert_close(network.stages[0].hidden(pooled), expected, atol=1e-6, rtol=1e-4)
    convolutions = [layer for layer in vgg.features if isinstance(layer, nn.Conv2d)]
    assert [layer.weight.requires_grad for layer in convolutions] == [False, False, True, True, True]


def test_head_by_head_attention_matches_timms():
    torch.manual_seed(0)
    attention, tokens = timm.layers.Attention(32, num_heads=4, qkv_bias=True).eval(), 3 * torch.randn(2, 9, 32)
    expected = attention(tokens)
    use_fast_layers(attention)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert_close(attention(tokens).float(), expected, atol=0.05, rtol=0)


def test_a_cast_twin_leaves_the_original_alone():
    backbone = timm_backbone(seasoned("test_resnet"), 16, 2)
    before = copy.deepcopy(backbone.state_dict())
    for_inference(backbone, torch.bfloat16)
    assert_close(backbone.state_dict(), before, atol=0, rtol=0)
    assert any(weight.requires_grad for weight in backbone.parameters())


def test_weights_load_from_a_local_file(tmp_path):
    source = timm.create_model("test_resnet")
    torch.save(source.state_dict(), tmp_path / "weights.pth")
    loaded = load_timm_model("test_resnet", str(tmp_path / "weights.pth"))
    assert torch.equal(loaded.layer3[0].conv1.weight, source.layer3[0].conv1.weight)


@pytest.mark.parametrize("name", ["missing.pth", "text.pth", "other.pth"])
def test_unloadable_weights_are_an_error(tmp_path, name):
    (tmp_path / "text.pth").write_text("not weights")
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "other.pth")
    with pytest.raises(UserError, match=f"model.weights=.*{name}"):
        load_timm_model("test_resnet", str(tmp_path / name))


def test_weights_that_cannot_be_downloaded_are_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"set model\.weights"):
        load_timm_model("test_resnet", "pretrained")


def test_a_misspelt_backbone_gets_the_nearest_name():
    with pytest.raises(UserError, match="`resnet18`"):
        load_timm_model("resnet-18", "random")


@pytest.mark.parametrize(("name", "depths"), [("test_vit", [1, 3, 5]), ("test_efficientnet", [3])])
def test_joined_depths_are_timms_intermediate_maps(name, depths):
    model, pixels = seasoned(name), random_pixels()
    maps = model.forward_intermediates(normalised(model, pixels), norm=True, intermediates_only=True)
    expected = torch.cat([maps[depth] for depth in depths], dim=1)
    backbone = timm_backbone(model.train(), 16, "all", joined_depths=3)  # its norms are frozen from the start
    assert backbone.channels == expected.shape[1]
    assert_close(backbone(backbone.frozen_maps(pixels)), [expected], atol=1e-4, rtol=1e-4)


def test_no_batch_norm_trains_even_where_it_cannot_be_folded():
    backbone = timm_backbone(load_timm_model("res2net50_26w_4s", "random"), 8, 0)
    norms = [layer for layer in backbone.modules() if isinstance(layer, nn.BatchNorm2d)]
    assert norms and not any(weight.requires_grad for norm in norms for weight in norm.parameters())


@pytest.mark.parametrize(("name", "index"), [("test_convnext", 2), ("mobilenetv3_small_050", 3)])
def test_a_partly_frozen_chain_has_maps_to_cache_and_gives_timms(name, index):
    model, pixels = seasoned(name), random_pixels()
    expected = model.forward_intermediates(normalised(model, pixels), intermediates_only=True)
    backbone = timm_backbone(model, 16, 2).train()
    frozen_maps = backbone.frozen_maps(pixels)
    assert_close(frozen_maps, [expected[1]], atol=1e-4, rtol=1e-4)
    assert_close(backbone(frozen_maps), [expected[index]], atol=1e-4, rtol=1e-4)
    assert not frozen_maps[0].requires_grad and backbone(frozen_maps)[0].requires_grad


def test_torchvisions_layout_of_vgg_loads(tmp_path, monkeypatch):
    features, fc6, fc7 = small_vgg().features, nn.Linear(6 * 7 * 7, 16), nn.Linear(16, 16)
    classifier = nn.Sequential(fc6, nn.ReLU(), nn.Identity(), fc7, nn.ReLU(), nn.Identity(), nn.Linear(16, 1000))
    torch.save(nn.ModuleDict({"features": features, "classifier": classifier}).state_dict(), tmp_path / "vgg.pth")
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: small_vgg())
    loaded, images = load_timm_model("vgg16", str(tmp_path / "vgg.pth")), torch.randn(1, 3, 224, 224)
    assert_close(loaded(images), classifier[:5](features(images).flatten(1)))
