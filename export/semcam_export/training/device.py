"""The device and the floating-point precision of training."""

import torch
from torch import Tensor

from semcam.types import Array

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def autocast_if_supported() -> torch.autocast:
    """Return a bfloat16 autocast context, disabled where bfloat16 is emulated and so slower."""
    if DEVICE == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(DEVICE, torch.bfloat16, enabled=is_native)


def move_to_device(array: Array | Tensor) -> Tensor:
    """Return `array` on `DEVICE`. An image batch gets the channels-last memory format."""
    tensor = torch.as_tensor(array, device=DEVICE)
    if tensor.ndim == 4:
        return tensor.contiguous(memory_format=torch.channels_last)
    return tensor
