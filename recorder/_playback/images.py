"""Turn an observation into an RGB picture: grey, stacked on either axis, RGB, RGBA or a grid."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError

Channels = Literal["auto", "color", "stack"]

_MAX_CHANNELS = 16
_GRID_COLORS = np.array(
    [[220, 60, 60], [60, 190, 90], [70, 110, 230], [150, 90, 210], [235, 210, 70], [120, 120, 120]],
    np.uint8,
)


def is_image(dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> bool:
    """Whether rows like this can be pictures. Floats must be larger than a stack of vectors."""
    if dtype.kind not in "buif" or not 2 <= len(shape) <= 4:
        return False
    sides = sorted(shape)
    if len(shape) == 4 and shape[3] not in (1, 3, 4):
        return False
    if len(shape) == 3 and min(shape[0], shape[2]) > _MAX_CHANNELS:
        return False
    return sides[-2] >= (2 if dtype == np.uint8 else 8)


def painter(sample: Array, channels: Channels = "auto") -> Callable[[Array], Array]:
    """A function from one row to `[height, width, 3]` bytes, decided once from `sample` rows."""
    shape = sample.shape[1:]
    channels_first = len(shape) == 3 and shape[0] < shape[2]
    depth = 1 if len(shape) == 2 else shape[0] if channels_first else shape[-1]
    scale = 255 if sample.dtype.kind in "bf" and sample.max() <= 1 else 1
    if channels == "auto":
        last = sample[:, -1] if channels_first else sample[..., -1]
        # The newest frame of a stack has shades; an alpha channel is flat, or only on and off.
        levels = set((np.unique(last) * scale).tolist())
        alpha = max(levels) > 0 and (len(levels) == 1 or levels == {0, 255})
        colored = depth == 3 or (depth == 4 and (alpha or len(shape) == 4))
    else:
        colored = channels == "color"
    if colored and depth not in (3, 4):
        raise InputError(f"Frames of shape {shape} have {depth} channels, so they are not color.")

    def paint(row: Array) -> Array:
        image = row[-1] if row.ndim == 4 else np.atleast_3d(row)
        image = np.moveaxis(image, 0, 2) if channels_first else image
        image = image[..., :3] if colored else image[..., -1:].repeat(3, axis=2)
        if image.dtype == np.uint8:
            return image
        image = image.astype(float) * scale
        if not (image.min() >= 0 and image.max() <= 255):
            raise InputError(
                f"it has values from {row.min()} to {row.max()}, expected 0 to {255 // scale}"
            )
        return np.asarray(image.round(), np.uint8)

    return paint


def paint_grid(view: Array) -> Array:
    """MiniGrid's view holds codes, not colours. The agent stands at the bottom, facing up."""
    kind, color, state = view.transpose(2, 1, 0)
    image = _GRID_COLORS[np.minimum(color, len(_GRID_COLORS) - 1)]
    image[(kind == 4) & (state == 0)] //= 3  # an open door
    image[kind == 1] = 40  # empty
    image[kind == 0] = 0  # unseen
    image[-1, len(image) // 2] = 255
    return np.asarray(image)


def enlarge(image: Array, side: int) -> Array:
    """Repeat pixels, which blurs nothing, so that the longer side comes close to `side`."""
    factor = side // max(image.shape[:2])
    factor -= factor % 2  # H.264 shares a colour between 2 x 2 pixels
    return image.repeat(factor, axis=1).repeat(factor, axis=0) if factor > 1 else image
