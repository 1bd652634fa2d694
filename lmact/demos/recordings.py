"""A user's video or transcript of good play, which has no steps to imitate and is for a coach."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import PIL.Image
import PIL.ImageSequence

from lmact.core import Image
from lmact.errors import LmactError, missing_extra
from lmact.text import decode, read_file

_LONGEST_SIDE = 512
_LARGEST_TRANSCRIPT_MB = 50
# How long browsers show a gif's frame that gives no duration.
_DEFAULT_MILLISECONDS = 100


@dataclass(frozen=True)
class Frame:
    seconds: float
    image: Image


def read_transcript(path: Path) -> str:
    name = f"model.transcript={path}"
    if not (text := decode(read_file(path, name, _LARGEST_TRANSCRIPT_MB), name).strip()):
        raise LmactError(f"{name} is empty. Check the path.")
    return text


def read_video(path: Path, count: int) -> list[Frame]:
    """At most `count` frames, evenly spaced in time from the first to the last."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise LmactError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    with file:
        start = file.read(8)
        file.seek(0)
        is_gif = start.startswith(b"GIF8")
        if not is_gif and start[4:] not in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
            raise LmactError(f"The video {path} is neither an mp4 nor a gif. Convert it to one.")
        try:
            return list((_gif_frames if is_gif else _mp4_frames)(file, count))
        except LmactError:
            raise
        # Decoders raise errors of many kinds for a damaged file.
        except Exception as error:
            raise LmactError(f"The video {path} is damaged ({error}). Export it again.") from None


def _spaced(times: Sequence[int], count: int) -> list[int]:
    """The positions of the frames that are showing at `count` evenly spaced moments."""
    if len(times) <= count:
        return list(range(len(times)))
    moments = np.linspace(times[0], times[-1], count)
    return sorted({bisect_right(times, moment) - 1 for moment in moments})


def _frame(seconds: float, picture: PIL.Image.Image) -> Frame:
    picture = picture.convert("RGB")
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return Frame(seconds, Image.from_pixels(np.asarray(picture)))


def _gif_frames(file: BinaryIO, count: int) -> Iterator[Frame]:
    with PIL.Image.open(file, formats=["GIF"]) as gif:
        frames = PIL.ImageSequence.Iterator(gif)
        durations = [each.info.get("duration") or _DEFAULT_MILLISECONDS for each in frames]
        times = list(accumulate(durations[:-1], initial=0))
        for position in _spaced(times, count):
            gif.seek(position)
            yield _frame(times[position] / 1000, gif)


def _mp4_frames(file: BinaryIO, count: int) -> Iterator[Frame]:
    try:
        import av
    except ImportError:
        raise missing_extra("Reading an mp4", "video") from None
    with av.open(file, "r", format="mp4") as container:
        if not container.streams.video:
            raise ValueError("it has no pictures")
        stream: Any = container.streams.video[0]
        times, keys = [], []
        for packet in container.demux(stream):
            # A video that was trimmed without re-encoding begins with frames that are not shown.
            if packet.pts is not None and not packet.is_discard:
                times.append(packet.pts)
                keys += [packet.pts] * packet.is_keyframe
        if len(times) == 0:
            raise ValueError("it has no pictures")
        times.sort()
        section = None
        for time in (times[position] for position in _spaced(times, count)):
            # Decoding starts at a key frame, so a long video is never decoded whole.
            if section != (section := bisect_right(keys, time)):
                container.seek(time, stream=stream)
                decoded: Iterator[Any] = container.decode(stream)
            frame = next((each for each in decoded if each.pts >= time), None)
            if frame is None:
                raise ValueError("it ends early")
            upright = frame.to_image().rotate(frame.rotation, expand=True)
            yield _frame(float((time - times[0]) * stream.time_base), upright)
