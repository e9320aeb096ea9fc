from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def events(folder):
    """A run's events, as TensorBoard reads them."""
    return EventAccumulator(str(folder)).Reload()


def curve(folder, tag):
    """Values by step. It must never double back."""
    points = events(folder).Scalars(tag)
    steps = [point.step for point in points]
    assert steps == sorted(set(steps))
    return {point.step: point.value for point in points}
