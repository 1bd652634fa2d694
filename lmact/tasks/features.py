"""Feature vectors for tasks that define no distance of their own."""

import io

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from lmact.core import Image, Observation

_TRIGRAM_BUCKETS = 509


def generic_features(observation: Observation) -> NDArray[np.float32]:
    if isinstance(observation, Image):
        return thumbnail(observation, 16, 16).ravel()
    codes = np.frombuffer(f"  {observation}  ".encode(errors="replace"), np.uint8).astype(np.int64)
    trigrams = (codes[:-2] << 16 | codes[1:-1] << 8 | codes[2:]) % _TRIGRAM_BUCKETS
    return np.bincount(trigrams, minlength=_TRIGRAM_BUCKETS).astype(np.float32)


def thumbnail(image: Image, rows: int, columns: int, mode: str = "RGB") -> NDArray[np.float32]:
    """The mean colour of each cell of a grid laid over the image, or its grey in mode "L"."""
    picture = PIL.Image.open(io.BytesIO(image.png), formats=["PNG"]).convert(mode)
    return np.asarray(picture.resize((columns, rows), PIL.Image.Resampling.BOX), np.float32)
