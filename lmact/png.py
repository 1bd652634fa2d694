"""Small, lossless PNG files."""

import io

import numpy as np
import PIL.Image
from numpy.typing import NDArray


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    encoded = io.BytesIO()
    _smallest_lossless(pixels).save(encoded, "PNG")
    return encoded.getvalue()


def _smallest_lossless(pixels: NDArray[np.uint8]) -> PIL.Image.Image:
    """With a palette if 256 colours will do. Pillow's own quantiser merges similar colours."""
    count = pixels.size // 3
    # Each pixel is read as one number together with the byte after it, which is then dropped.
    colours = np.ndarray(count, "<u4", pixels.tobytes() + b"\0", strides=3) & 0xFFFFFF
    # A game's picture has far fewer runs of one colour than it has pixels.
    run_ends = np.append(np.flatnonzero(colours[1:] != colours[:-1]), count - 1)
    runs = colours[run_ends]
    ordered = np.sort(runs)
    palette = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    if len(palette) > 256:
        return PIL.Image.fromarray(pixels)
    indices = palette.searchsorted(runs).astype(np.uint8).repeat(np.diff(run_ends, prepend=-1))
    indexed = PIL.Image.fromarray(indices.reshape(pixels.shape[:2]))
    indexed.putpalette(palette.astype("<u4").tobytes(), "RGBX")
    return indexed
