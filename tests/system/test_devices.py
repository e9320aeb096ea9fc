from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from fastrcnn.errors import UserError
from fastrcnn.system.console import say_once
from fastrcnn.system.devices import Runtime, choose_runtime


@pytest.fixture
def machine(monkeypatch):
    """Pretends to have GPUs of these capabilities, and a torch with kernels from 7.5 on."""

    def ones(size, device):
        if capabilities[torch.device(device).index] < (7, 5):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore advice")
        return torch.zeros(size)

    def pretend(*gpus, driver=True, cuda="13.0", apple=False):
        capabilities.extend(gpus)
        monkeypatch.setattr("shutil.which", lambda name: driver)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: apple)

    capabilities = []
    say_once.cache_clear()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch, "ones", ones)
    old_driver = RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update")
    cuda = SimpleNamespace(
        is_available=lambda: bool(capabilities),
        device_count=lambda: len(capabilities),
        get_device_capability=lambda device: capabilities[device.index],
        get_device_name=lambda index: "Tesla V100",
        init=Mock(side_effect=old_driver),
    )
    for name, value in vars(cuda).items():
        monkeypatch.setattr(torch.cuda, name, value)
    return pretend


def test_auto_passes_over_a_gpu_without_kernels(machine):
    machine((7, 0), (8, 6))
    assert str(choose_runtime()) == "cuda:1 in bfloat16"


@pytest.mark.parametrize(
    ("gpus", "options", "cause"),
    [([(7, 0)], {}, "V100 (CUDA error: no kernel"), ([], {"cuda": None}, "without CUDA"), ([], {}, "too old")],
)
def test_auto_says_once_why_it_uses_the_cpu_and_cuda_refuses(machine, capsys, gpus, options, cause):
    machine(*gpus, **options)
    assert choose_runtime().device == choose_runtime().device == torch.device("cpu")
    (line,) = capsys.readouterr().out.splitlines()
    assert "CPU" in line and cause in line
    with pytest.raises(UserError) as error:
        choose_runtime("cuda")
    assert cause in str(error.value)


def test_a_machine_without_a_gpu_hears_nothing_of_them(machine, capsys):
    machine(driver=False)
    assert choose_runtime().device.type == "cpu"
    assert capsys.readouterr().out == ""
    with pytest.raises(UserError, match="Apple"):
        choose_runtime("mps")


def test_a_rank_does_not_move_to_the_cpu_alone(machine, monkeypatch):
    machine((7, 0), (8, 6))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UserError, match="no kernel"):
        choose_runtime()


def test_apples_gpu_is_accepted(machine):
    machine(apple=True)
    assert str(choose_runtime("mps")) == "mps:0 in float32"


def test_fp32_turns_tf32_off_only_while_the_network_runs(machine):
    machine((8, 6))
    runtime = choose_runtime("cuda", "fp32")
    assert torch.backends.cudnn.allow_tf32
    with runtime.autocast():
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.gpu
def test_a_tensor_arrives_on_the_gpu(gpu_device):
    runtime = Runtime(choose_runtime(gpu_device).device, torch.float32)
    moved = runtime.put(torch.arange(3, dtype=torch.float64))
    assert (moved.device, moved.tolist()) == (runtime.device, [0, 1, 2])
