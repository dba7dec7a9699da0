"""Turn an observation into an RGB picture: grey, depth, a stack, RGB, RGBA or a grid."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError

Channels = Literal["auto", "color", "stack"]
Levels = tuple[float, float]
Painter = Callable[[Array], Array]

_CUSTOMARY_LEVELS = ((0, 1), (-1, 1), (0, 255))
_GRID_COLORS = np.array(
    [[220, 60, 60], [60, 190, 90], [70, 110, 230], [150, 90, 210], [235, 210, 70], [120, 120, 120]],
    np.uint8,
)


def channel_count(shape: tuple[int, ...]) -> int:
    """How many channels a picture of this shape has, on whichever axis they are."""
    if len(shape) == 2:
        return 1
    return shape[0] if _has_channels_first(shape) else shape[-1]


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] < shape[2]


def finite_range(blocks: Iterable[Array]) -> Levels:
    """The smallest and the largest finite value in all `blocks`; 0 and 1 if there is none."""
    low, high = math.inf, -math.inf
    for block in blocks:
        values = block[np.isfinite(block)] if block.dtype.kind == "f" else block
        if values.size:
            low, high = min(low, float(values.min())), max(high, float(values.max()))
    return (low, high) if low <= high else (0.0, 1.0)


def levels_for(low: float, high: float, *, is_depth: bool = False) -> Levels:
    """The values to show as black and as white, in pictures that hold `low` to `high`.

    A customary range is kept if the values use a fair part of it, so that colours stay true.

    >>> levels_for(0.1, 0.8), levels_for(-0.9, 0.7), levels_for(3, 240)
    ((0, 1), (-1, 1), (0, 255))
    >>> levels_for(0.3, 4.0), levels_for(0.1, 0.8, is_depth=True)
    ((0.3, 4.0), (0.1, 0.8))
    """
    for black, white in _CUSTOMARY_LEVELS:
        if black <= low and high <= white:
            is_used = high - low >= (white - black) / 8 and not is_depth
            return (black, white) if is_used or low == high else (low, high)
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def painter(sample: Array, channels: Channels = "auto", levels: Levels | None = None) -> Painter:
    """A function from one row to `[height, width, 3]` bytes, decided once from `sample` rows.

    `levels` are the values of black and white. Without them the rows must hold 0 to 1 or 0 to
    255, and any other value is an error. Bytes are always shown as they are.
    """
    shape = sample.shape[1:]
    is_fraction = sample.dtype.kind in "bf" and sample.max() <= 1
    black, white = levels or (0, 1 if is_fraction else 255)
    is_colored = _looks_colored(sample, white) if channels == "auto" else channels == "color"
    if is_colored and (count := channel_count(shape)) not in (3, 4):
        raise InputError(f"Frames of shape {shape} have {count} channels, so they are not color.")

    def paint(row: Array) -> Array:
        image = row[-1] if row.ndim == 4 else np.atleast_3d(row)
        image = np.moveaxis(image, 0, 2) if _has_channels_first(shape) else image
        image = image[..., :3] if is_colored else image[..., -1:]
        if image.dtype != np.uint8:
            shades = (image.astype(float) - black) / (white - black)
            if not levels and not (shades.min() >= 0 and shades.max() <= 1):
                found = f"{row.min()} to {row.max()}"
                raise InputError(f"it has values from {found}, expected 0 to {white}")
            # A depth camera gives NaN or infinity where it sees nothing.
            image = (255 * np.nan_to_num(shades.clip(0, 1))).round().astype(np.uint8)
        return image if is_colored else image.repeat(3, axis=2)

    return paint


def _looks_colored(sample: Array, white: float) -> bool:
    """Whether the channels are colours, and not a stack of grey frames."""
    shape = sample.shape[1:]
    if channel_count(shape) != 4:
        return channel_count(shape) == 3
    # The newest frame of a stack has shades; an alpha channel is flat, or only on and off.
    last = sample[:, -1] if _has_channels_first(shape) else sample[..., -1]
    shades = set(np.unique(last).tolist())
    is_alpha = max(shades) > 0 and (len(shades) == 1 or shades == {0, white})
    return is_alpha or len(shape) == 4


def paint_grid(view: Array) -> Array:
    """MiniGrid's view holds codes, not colours. The agent stands at the bottom, facing up."""
    kind, color, state = view.transpose(2, 1, 0)
    image = _GRID_COLORS[np.minimum(color, len(_GRID_COLORS) - 1)]
    image[(kind == 4) & (state == 0)] //= 3  # an open door
    image[kind == 1] = 40  # empty
    image[kind == 0] = 0  # unseen
    image[-1, len(image) // 2] = 255
    return np.asarray(image)


def grid(pictures: Sequence[Array]) -> Array:
    """Pictures in rows, each enlarged to about the size of the largest."""
    side, across = max(max(each.shape[:2]) for each in pictures), math.ceil(len(pictures) ** 0.5)
    pictures = [enlarge(each, side) for each in pictures]
    height, width = (max(each.shape[axis] for each in pictures) for axis in (0, 1))
    whole = np.zeros((height * math.ceil(len(pictures) / across), width * across, 3), np.uint8)
    for index, each in enumerate(pictures):
        top, left = index // across * height, index % across * width
        whole[top : top + len(each), left : left + each.shape[1]] = each
    return whole


def enlarge(image: Array, side: int) -> Array:
    """Repeat pixels, which blurs nothing, so that the longer side comes close to `side`."""
    factor = side // max(image.shape[:2])
    factor -= factor % 2  # H.264 shares a colour between 2 x 2 pixels
    return image.repeat(factor, axis=1).repeat(factor, axis=0) if factor > 1 else image
