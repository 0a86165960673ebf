"""Images as users hold them, turned into the pictures that the extension reads."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ._arguments import as_text, wrong_type
from ._arrays import Array

Picture: TypeAlias = bytes | Array
"""The content of a PNG or JPEG file, or bytes of [height, width, channels, bytes of a channel]."""

CHANNEL_COUNTS = (1, 3, 4)


def is_picture(given: object) -> bool:
    """What can be nothing else: an image of Pillow, or the path or content of a file."""
    return isinstance(given, str | os.PathLike | bytes | bytearray) or hasattr(given, "getexif")


def has_levels(given: object) -> bool:
    """Whether it is an array or a tensor of the types that images have."""
    return str(getattr(given, "dtype", "")).removeprefix("torch.") in ("uint8", "uint16")


def images_in(array: Any, channels: int) -> Sequence[Any]:
    """An array holds one image or several. `channels` are those that the model takes."""
    shape = tuple(array.shape)
    if len(shape) == 3:
        return [array] if shape[2] in CHANNEL_COUNTS or shape[0] == channels == 3 else array
    return [array] if len(shape) < 3 else array


def pictures_of(name: str, images: Sequence[object]) -> Iterator[tuple[str, Picture]]:
    """One at a time, each with the name that a message gives it."""
    for index, image in enumerate(images):
        if isinstance(image, str | os.PathLike):
            yield as_text(name, os.fsdecode(image)), Path(os.fsdecode(image)).read_bytes()
        elif isinstance(image, bytes | bytearray):
            yield f"{name}[{index}]", bytes(image)
        else:
            yield f"{name}[{index}]", pixels_of(f"{name}[{index}]", image)


def pixels_of(name: str, image: Any) -> Array:
    if hasattr(image, "getexif"):
        image = pillow_pixels(name, image)
    if not has_levels(image):
        raise wrong_type(
            name, "an image, an array of uint8 or uint16, or an image file's path or bytes", image
        )
    array = np.asarray(image)
    if array.ndim == 2:
        array = array[:, :, None]
    elif array.ndim == 3 and array.shape[2] not in CHANNEL_COUNTS and array.shape[0] in CHANNEL_COUNTS:
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in CHANNEL_COUNTS:
        raise ValueError(
            f"{name} should have a height, a width, and 1, 3 or 4 channels, but has shape {list(array.shape)}"
        )
    return np.ascontiguousarray(array)[..., None].view(np.uint8)


def pillow_pixels(name: str, image: Any) -> Array:
    from PIL import ImageOps

    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):
        return np.asarray(upright).astype(np.uint16)
    if upright.mode in ("I", "F"):
        raise ValueError(f"{name} should have 8 or 16 bits in a channel, but has mode {upright.mode}")
    return np.asarray(upright.convert("L" if upright.mode in ("1", "L", "LA") else "RGB"))
