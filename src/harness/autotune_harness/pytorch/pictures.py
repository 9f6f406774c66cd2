"""Tells the tensors of a batch that may be pictures, which another resizer rounds differently."""

import torch

_LEAST_SIDE, _LEAST_FLATTENED = 8, 256
# The most by which such rounding may change them: the RMS, as a share of the pixels' deviation.
# The proof's limit is `PICTURE_ROUNDING` in `src/policy.rs`.
MOST_ROUNDING = 0.04


def may_be_pictures(tensor: torch.Tensor) -> bool:
    """Labels, boxes and masks of class numbers are not, and must stay exactly as they were."""
    if not (tensor.is_floating_point() or tensor.dtype == torch.uint8) or tensor.dim() < 2:
        return False
    has_channels_last = tensor.dim() > 2 and tensor.shape[-1] == 3
    sides = tensor.shape[-3:-1] if has_channels_last else tensor.shape[-2:]
    return bool(min(sides) >= _LEAST_SIDE or sides[1] >= _LEAST_FLATTENED)
