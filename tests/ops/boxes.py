import torch
from hypothesis import strategies

seeds = strategies.integers(0, 2**31)


def random_boxes(count, low=0.0, high=100.0, sides=(1.0, 60.0)):
    corners = torch.empty(count, 2).uniform_(low, high)
    return torch.cat([corners, corners + torch.empty(count, 2).uniform_(*sides)], dim=1)
