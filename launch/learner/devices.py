"""Choose the device on which this rank's networks run."""

import os
import sys

import torch

from recorder._base.errors import InputError

_CPU = torch.device("cpu")


def working_device(name: str, local_rank: int) -> torch.device:
    """The device that the setting `name` means, after a trial on it.

    torch also counts GPUs that it cannot use, for an old driver or a card that its wheel has no
    code for. Then "auto" takes the CPU, and says so. Each rank speaks for itself: those that
    share a GPU can fail one by one, when it is full or in exclusive mode.
    """
    device = choose_device(name, local_rank)
    if device == _CPU:
        return device
    try:
        _try_out(device)
    except Exception as error:  # torch has several types for this, AssertionError among them
        cause = str(error).strip().partition("\n")[0]
        problem = f"{device} on {os.uname().nodename} does not run ({cause})"
        if name != "auto":
            raise InputError(f"device is {name!r}, but {problem}. Use auto or cpu.") from None
        sys.stderr.write(f"note: {problem}, so local rank {local_rank} uses the CPU.\n")
        return _CPU
    return device


def choose_device(name: str, local_rank: int) -> torch.device:
    """The device that the setting `name` means. The ranks of a host take its GPUs in turn."""
    gpus = torch.cuda.device_count()
    if name == "cpu" or (name == "auto" and not gpus):
        return _CPU
    index = int(name.partition(":")[2] or local_rank % max(gpus, 1))
    if index >= gpus:
        raise InputError(f"device is {name!r}, but torch sees {gpus} GPUs here. Use auto or cpu.")
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda", index)


def _try_out(device: torch.device) -> None:
    """Run a convolution and a matrix product, which each need a library of their own."""
    image = torch.ones(1, 1, 4, 4, device=device)
    (torch.conv2d(image, image) @ image[..., :1, :]).sum().item()
