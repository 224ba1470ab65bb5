"""The device that a group or an endpoint is bound to."""

import torch


def resolve(device: torch.device | str | int | None, missing: type[Exception] = RuntimeError) -> torch.device:
    """Return the device as tensors on it name it. missing is raised for a GPU if PyTorch can use none."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise ValueError(f"tutti: the device is {device}; only cpu and cuda are supported")
    if not (torch.cuda.is_initialized() or torch.cuda.is_available()):
        reason = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise missing(f"tutti: the device is {device}, but PyTorch {reason}; use the CPU, or check the installation")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
