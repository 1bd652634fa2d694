import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lmact.core import Image, Reply, Usage
from lmact.errors import LmactError
from lmact.results.folder import RunFolder
from lmact.results.journal import Call, Header, JournalWriter, Move, read_journal

ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=20).filter(
    # JSON reads two surrogates in a row as the one character that they stand for.
    lambda text: text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass") == text
)


def episode(replies):
    records = [Header(episode=0, seed=1, start="s", demonstrations=["0001"], observation="first")]
    for step, text in enumerate(replies):
        reply = Reply(text=text, usage=Usage(input=3), cost_usd=0.5)
        records.append(Call.of(reply, step=step, role="agent", request="r", seconds=0.1))
        done = step == len(replies) - 1
        fields = {"proposed": text, "action": "up", "illegal": None, "next_observation": text}
        records.append(Move(step=step, reward=1.0, done=done, **fields))
    return records


def write(path, records):
    writer = JournalWriter(path)
    for record in records:
        writer.append(record)
    writer.close()
    return writer.journal


@given(st.lists(ANY_TEXT, min_size=1, max_size=4), st.data())
def test_a_journal_cut_at_any_byte_continues_to_the_same_file(replies, data):
    records = episode(replies)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "journal.jsonl")
        assert write(path, records) == read_journal(path)
        whole = path.read_bytes()
        cut = data.draw(st.integers(0, len(whole) - 2))
        path.write_bytes(whole[:cut])
        torn = read_journal(path)
        kept = bool(torn.header) + len(torn.calls) + len(torn.moves)
        assert kept == whole[: cut + 1].count(b"\n") and not torn.finished
        write(path, records[kept:])
        assert path.read_bytes() == whole
        assert [call.reply for call in read_journal(path).calls] == replies


@pytest.mark.parametrize("line", [b"{oops", b"[]", b'{"type": "step"}', b"\xff\xfe", None])
def test_damage_in_the_middle_is_named_and_nothing_is_removed(tmp_path, line):
    path = tmp_path / "journal.jsonl"
    write(path, episode(["a", "b"]))
    lines = path.read_bytes().splitlines()
    lines[2] = line or lines[4]
    path.write_bytes(damaged := b"\n".join(lines))
    with pytest.raises(LmactError, match=r"Line 3 of .*journal\.jsonl"):
        JournalWriter(path)
    assert path.read_bytes() == damaged


def test_windows_line_ends_read_alike_and_a_newer_format_is_refused(tmp_path):
    path = tmp_path / "journal.jsonl"
    journal = write(path, episode(["a"]))
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_journal(path).moves == journal.moves
    path.write_text(path.read_text().replace('"format_version": 3', '"format_version": 4'))
    with pytest.raises(LmactError, match="newer lmact"):
        read_journal(path)


@given(
    arrays(np.uint8, st.tuples(st.integers(1, 24), st.integers(1, 24), st.just(3))), st.booleans()
)
def test_an_image_is_stored_without_loss(pixels, noisy):
    if noisy:
        pixels = np.random.default_rng(0).integers(0, 256, pixels.shape, np.uint8)
    with tempfile.TemporaryDirectory() as path:
        folder, image = RunFolder(Path(path)), Image.from_pixels(pixels)
        loaded = folder.load(folder.store(image))
    assert loaded == image and np.array_equal(loaded.pixels(), pixels)


@pytest.mark.parametrize("colours", [1, 2, 256, 257])
def test_an_image_keeps_every_colour_in_any_memory_layout(colours):
    shades = np.arange(600).reshape(20, 30) % colours
    pixels = np.stack([shades // 256, shades % 256, shades % 7], -1).astype(np.uint8)
    for view in (pixels, pixels[::-1], pixels[..., ::-1], pixels.swapaxes(0, 1)):
        assert np.array_equal(Image.from_pixels(view).pixels(), view)
        assert Image.from_pixels(view) == Image.from_pixels(view.copy())


@pytest.mark.parametrize(
    ("shape", "kind"),
    [((4, 4, 3), float), ((4, 4, 4), np.uint8), ((4, 4), np.uint8), ((0, 4, 3), np.uint8)],
)
def test_what_is_not_an_rgb_image_is_refused(shape, kind):
    with pytest.raises(LmactError, match="An image is a uint8 array"):
        Image.from_pixels(np.zeros(shape, kind))
