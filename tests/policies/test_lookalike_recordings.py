"""Videos and transcripts for the coach."""

import sys

import numpy as np
import PIL.Image
import pytest

from lmact.demos.recordings import read_transcript, read_video
from lmact.errors import LmactError
from tests.policies.test_lookalike import play, settings
from tests.support.extras import needs


def write_gif(path, shades, durations):
    first, *rest = (PIL.Image.new("RGB", (1024, 64), (shade,) * 3) for shade in shades)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=durations)
    return path


def shown(frames):
    return [(frame.seconds, round(frame.image.pixels().mean() / 8) * 8) for frame in frames]


def test_a_gif_is_sampled_by_time_and_scaled_down(tmp_path):
    path = write_gif(tmp_path / "a.gif", [0, 8, 16, 24, 32], [100, 100, 100, 900, 100])
    assert shown(frames := read_video(path, 3)) == [(0, 0), (0.3, 24), (1.2, 32)]
    assert (frames[0].image.width, frames[0].image.height) == (512, 32)
    assert len(read_video(path, 99)) == 5


@needs("needs the video extra", module="av")
def test_an_mp4_is_sampled_across_its_key_frames(tmp_path):
    import av

    path = tmp_path / "a.mp4"
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", rate=10, width=64, height=48, options={"g": "12"})
        for shade in range(0, 248, 8):
            pixels = np.full((48, 64, 3), shade, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    assert shown(read_video(path, 7)) == [(n / 2, 40 * n) for n in range(7)]
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(LmactError, match="damaged"):
        read_video(path, 7)


def test_an_mp4_without_the_extra_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    (tmp_path / "a.mp4").write_bytes(b"\0\0\0\x20ftypisom")
    with pytest.raises(LmactError, match=r'pip install "\.\[video\]"'):
        read_video(tmp_path / "a.mp4", 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_transcript_reads_alike_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes("> north\r\nA caf\xe9.\r\n".encode(encoding))
    assert read_transcript(tmp_path / "a.txt") == "> north\nA caf\xe9."


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("video", None, "Cannot read"),
        ("video", b"a text", "neither an mp4 nor a gif"),
        ("video", b"GIF89a\1", "damaged"),
        ("transcript", b" \n", "empty"),
        ("transcript", b"%PDF-1.7", "not UTF-8 text"),
        ("transcript", "café".encode("utf-16"), "Save it as UTF-8"),
        ("transcript", "café".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_bad_file_is_refused_before_the_run(tmp_path, key, content, message):
    if content:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(LmactError, match=message):
        chosen = settings(f"model.{key}={tmp_path / 'file'}")
        chosen.policy.check_setting(chosen.task, "coords", chosen.prompt)


def test_the_coach_outlines_from_both_and_they_count_by_content(tmp_path):
    video = write_gif(tmp_path / "a.gif", [0, 8, 16], 100)
    (transcript := tmp_path / "a.txt").write_text("Go {left}.")
    words = f"model.video={video} model.video_frames=2 model.transcript={transcript}"
    _, requests = play(words, outline="Left.")
    text = requests["outline"][0].prompt.text()
    assert text.count("<image") == 2 and "Go {left}." in text
    before = settings(words).policy.identity()
    transcript.write_text("Go right.")
    assert settings(words).policy.identity() != before
