from math import inf, nan
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from fastrcnn.errors import UserError
from fastrcnn.training.forecast import Forecast
from fastrcnn.training.monitor import Monitor


def eta_of(line):
    hours, minutes, seconds = map(int, line.split("ETA ")[1].split(":"))
    return 3600 * hours + 60 * minutes + seconds


def follow(losses, every=1, **options):
    monitor = Monitor(len(losses), lambda done: 0.5, Mock(), **options)
    for step, loss in enumerate(losses, 1):
        monitor.record(step, [Path(f"{step}.jpg")], {"loss": torch.tensor(float(loss))}, [torch.zeros(1)])
        if step % every == 0:
            monitor.report()
    return [call.args[1]["loss"] for call in monitor.curves.add_training.call_args_list]


@pytest.mark.parametrize("every", [1, 4])
@pytest.mark.parametrize("loss", [nan, inf, 1e18, 5000])
def test_a_divergence_names_its_step_images_and_lr(loss, every):
    with pytest.raises(UserError, match=r"step 3, with lr 0\.5, on 3\.jpg"):
        follow([2, 1, loss, 1], every)


@pytest.mark.parametrize("losses", [[0.001, 80, 0.25], [3000, 9000, 200]])
def test_a_spike_and_a_loss_that_starts_high_are_no_divergence(losses):
    assert follow(losses) == pytest.approx(losses)


def test_overflows_that_the_scaler_skipped_end_a_run_only_if_they_go_on():
    assert follow([inf, 2, nan, 4] * 4, every=4, skips_overflows=True) == [3] * 4
    assert follow([2, inf, 4], skips_overflows=True) == [2, 4]
    with pytest.raises(UserError, match="diverged"):
        follow([2] + [nan] * 20, skips_overflows=True)


def test_the_eta_is_within_a_third_after_a_minute_of_uneven_steps(monkeypatch):
    durations = [20] + [0.2, 0.2, 0.2, 1.4] * 250  # the first step compiles kernels
    clock, lines = SimpleNamespace(now=0), []
    monkeypatch.setattr("fastrcnn.training.monitor.time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr("fastrcnn.training.monitor.say", lambda line: lines.append((clock.now, line)))
    monitor = Monitor(len(durations), lambda done: 0.5, Mock())
    for step, seconds in enumerate(durations, 1):
        clock.now += seconds
        monitor.record(step, [], {"loss": torch.tensor(1.0)}, [torch.zeros(1)])
        monitor.report(lambda seconds_per_step: 300)
    later = [(moment, line) for moment, line in lines if moment > 60]
    assert len(later) > 30
    for moment, line in later:
        assert eta_of(line) == pytest.approx(sum(durations) + 300 - moment, rel=1 / 3)


def test_the_eta_counts_caching_only_for_the_images_that_still_need_it(monkeypatch):
    steps, images, seconds_to_encode, seconds_per_step = 1000, 200, 1.5, 0.2
    clock, lines = SimpleNamespace(now=0), []
    monkeypatch.setattr("fastrcnn.training.monitor.time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr("fastrcnn.training.monitor.say", lambda line: lines.append((clock.now, line)))
    encoder = SimpleNamespace(seconds=0, pixels=0, cache=SimpleNamespace(is_full=False))
    samples = SimpleNamespace(pixels_per_sample=lambda: 100, pixels_to_encode=lambda _: 100 * images)
    forecast = Forecast(SimpleNamespace(samples=samples, encoder=encoder, images_per_step=1), steps, 0, 1)
    monitor = Monitor(steps, lambda done: 0.5, Mock())
    for step in range(1, steps + 1):
        clock.now += seconds_per_step
        if step <= images:
            clock.now += seconds_to_encode
            encoder.seconds += seconds_to_encode
            encoder.pixels += 100
        monitor.record(step, [], {"loss": torch.tensor(1.0)}, [torch.zeros(1)])
        monitor.leave_out(forecast.new_caching_seconds())
        monitor.report(forecast.seconds_besides_steps)
    assert len(lines) > 30
    for moment, line in lines:
        assert eta_of(line) == pytest.approx(clock.now - moment, abs=1)


def test_a_run_whose_loss_explodes_but_stays_finite_stops_and_keeps_its_checkpoint(train_tiny):
    settings = {"train.optimizer": "adamw", "train.clip_norm": 2}
    last = train_tiny(settings=settings) / "last.pt"
    before = last.read_bytes()
    with pytest.raises(UserError, match=r"diverged at step 10, with lr 10, on .*shapes_"):
        train_tiny(settings=settings | {"train.steps": 20, "train.lr": 10}, resume=True)
    assert last.read_bytes() == before
