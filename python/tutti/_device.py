"""The device that a group or an endpoint is bound to."""

import torch


def resolve(device: torch.device | str | int | None) -> torch.device:
    """Return the device as tensors on it name it."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(device)
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise ValueError(f"tutti: the device is {device}; only cpu and cuda are supported")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
