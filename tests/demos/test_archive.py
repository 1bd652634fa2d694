import io
import os
import pickle
import shutil
import struct
import zipfile
from functools import cache
from itertools import accumulate
from pathlib import Path

import chess.pgn
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmact import LmactError
from lmact.config.making import make_task as compose_task
from lmact.demos.archive import folders
from lmact.demos.archive import pool as archive_pool
from lmact.demos.archive.bags import Bag, split_records
from lmact.demos.making import make_pool
from lmact.demos.sampling import DemoSettings
from lmact.demos.sources import open_pool
from lmact.errors import ImpossibleSetting
from tests.support.running import evaluate, journals, sweep

# Composing a config costs more than most of these tests.
make_task = cache(compose_task)
STAND_IN = Path(__file__).parents[1] / "data" / "archive"
FIRST = "tic_tac_toe/demonstration_0000"


def bag(records):
    ends = list(accumulate(map(len, records)))
    return b"".join(records) + struct.pack(f"<{len(ends)}Q", *ends)


def opened(path, task="tic_tac_toe", modality="ascii", **action_map):
    return open_pool(make_task(task), modality, DemoSettings(path=path, action_map=action_map))


def zipped(folder, path, rename=lambda name: name):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*.*"), reverse=True):
            archive.write(file, rename(file.relative_to(folder.parent).as_posix()))
    return path


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copytree(STAND_IN / "lm_act", tmp_path / "data" / "lm_act"))


def write_phoenix(folder, actions, paint=lambda frame: frame):
    with make_task("phoenix").make_env("image", 10) as env:
        env.reset(seed=0, options={"start": env.task.pool_starts()[0]})
        frames = [paint(env.step("fire")[0]) for _ in actions]
    episode = folder / "atari_phoenix" / "demonstration_0000"
    episode.mkdir(parents=True)
    (episode / "observations_rgb.bag").write_bytes(bag([frame.tobytes() for frame in frames]))
    (episode / "actions_txt.bag").write_bytes(bag([action.encode() for action in actions]))
    return frames


@given(st.lists(st.binary(min_size=1, max_size=30), min_size=1, max_size=8))
def test_a_bag_gives_its_records_back(records):
    assert split_records(bag(records)) == records


@given(st.lists(st.text("abc xo|", min_size=1), min_size=1, max_size=8), st.data())
def test_a_bag_cut_anywhere_is_refused(texts, data):
    content = bag([text.encode() for text in texts])
    # One cut right after an offset can only be told from the other files of its episode.
    cut = content[: data.draw(st.integers(0, len(content) - 1))]
    try:
        records = split_records(cut)
    except ValueError:
        return
    assert len(records) != len(texts)


@pytest.mark.parametrize(
    ("name", "modality"),
    [
        ("grid_world", "coords"),
        ("grid_world", "ascii"),
        ("crossword", "ascii"),
        ("cheetah", "dict"),
        ("chess", "fen"),
        ("chess", "ascii"),
        ("chess", "pgn"),
        ("tic_tac_toe", "ascii"),
    ],
)
def test_recorded_text_replays_character_for_character(name, modality):
    pool = opened(STAND_IN, name, modality)
    task = pool.adapt(make_task(name))
    assert not pool.warnings

    def replays(index, seed):
        steps = pool.demonstration(index).steps
        options = {"start": pool.evaluation_starts()[index], "replies": chess_replies(name, index)}
        with task.make_env(modality, task.max_steps) as env:
            seen, _ = env.reset(seed=seed, options=options)
            for position, step in enumerate(steps):
                if position:
                    seen, *_ = env.step(steps[position - 1].action)
                # Only the cheetah tolerates a difference, in the last digits of its physics.
                if not task.same_observation(step.observation, seen):
                    return False
                assert step.action in env.legal_actions()
        return True

    # Some seed makes tic-tac-toe's random opponent play as it did in the recording.
    seeds = range(300 if name == "tic_tac_toe" else 1)
    for index in range(len(pool)):
        assert any(replays(index, seed) for seed in seeds), pool.id(index)


def chess_replies(name, index):
    if name != "chess":
        return []
    steps = opened(STAND_IN, "chess", "pgn").demonstration(index).steps[1:]
    return [chess.pgn.read_game(io.StringIO(s.observation)).end().move.uci() for s in steps]


def test_every_way_of_naming_the_archive_gives_one_pool(copy, tmp_path):
    expected = opened(STAND_IN)
    for clutter in (".DS_Store", "tic_tac_toe/.DS_Store", f"{FIRST}/._actions_txt.bag"):
        (copy / clutter).write_bytes(b"\0\5\x16\7")
    (tmp_path / "download").mkdir()
    archive = zipped(copy, tmp_path / "download" / "lm_act.zip")
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr(f"__MACOSX/lm_act/{FIRST}/._actions_txt.bag", b"\0\5\x16\7")
    twice = shutil.copytree(copy, tmp_path / "windows" / "lm_act" / "lm_act")
    paths = [
        *(copy.parent, copy, copy / "tic_tac_toe", twice.parents[1], archive, archive.parent),
        zipped(copy, tmp_path / "backslashes.ZIP", lambda name: name.replace("/", "\\")),
        zipped(copy / "tic_tac_toe", tmp_path / "one task.zip"),
        zipped(copy / "tic_tac_toe", tmp_path / "tic_tac_toe.zip", lambda n: n.partition("/")[2]),
    ]
    before = sorted(tmp_path.rglob("*"))
    for path in paths:
        pool = pickle.loads(pickle.dumps(opened(path)))
        assert (pool.digest, len(pool), pool.id(3)) == (expected.digest, 4, "demonstration_0003")
        assert pool.demonstration(3).steps == expected.demonstration(3).steps
    assert sorted(tmp_path.rglob("*")) == before


def test_episodes_start_at_a_recorded_start_that_they_are_not_shown(tmp_path):
    summary = evaluate(tmp_path, f"model=nearest shots=3 episodes=8 demos.path={STAND_IN}")
    pool = opened(STAND_IN)
    starts = {pool.id(index): start for index, start in enumerate(pool.evaluation_starts())}
    headers = [journal[0] for journal in journals(summary)]
    assert {header["start"] for header in headers} == set(starts.values())
    for header in headers:
        (hidden,) = starts.keys() - header["demonstrations"]
        assert header["start"] == starts[hidden]
    assert (summary["status"], summary["score_normalized"]) == ("complete", None)


def test_what_the_archive_lacks_is_skipped(tmp_path):
    overrides = "task=phoenix,grid_world,tic_tac_toe modality=image model=nearest shots=1"
    phoenix, grid, game = sweep(tmp_path, overrides, f"episodes=1 demos.path={STAND_IN}")
    assert "no folder atari_phoenix" in phoenix["reason"]
    assert "no observations_rgb.bag" in grid["reason"]
    assert [each["status"] for each in (phoenix, grid, game)] == ["skipped", "skipped", "complete"]
    assert game["warnings"] == ["The demonstrations' images differ in look from the live ones."]
    with pytest.raises(ImpossibleSetting, match="no folder grid_world_12x12, only tic_tac_toe"):
        opened(STAND_IN / "lm_act" / "tic_tac_toe", "grid_world")


def test_rewards_cannot_be_shown(tmp_path):
    none, one = sweep(tmp_path, f"prompt.rewards=true shots=0,1 episodes=1 demos.path={STAND_IN}")
    assert (none["status"], one["status"]) == ("complete", "skipped")
    assert "records none" in one["reason"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.lower().replace("\n", " \r\n\r\n").encode("utf-8-sig"),
    ],
)
def test_crosswords_use_the_archives_words(copy, save):
    words = copy / "crossword" / "words.txt"
    words.write_bytes(save(words.read_text()))
    pool = opened(copy, "crossword")
    assert pool.digest == opened(STAND_IN, "crossword").digest
    for task, legal in (
        (make_task("crossword"), True),
        (pool.adapt(make_task("crossword")), False),
    ):
        with task.make_env("ascii", 5) as env:
            env.reset(options={"start": pool.evaluation_starts()[0]})
            assert "A4: EAGLE" in env.legal_actions()
            assert ("A4: WATER" in env.legal_actions()) == legal


@pytest.mark.parametrize("content", [b"", b"<html>\n<p>Not found</p>\n</html>", bytes(100)])
def test_a_word_list_that_is_none_is_named(copy, content):
    (copy / "crossword" / "words.txt").write_bytes(content)
    with pytest.raises(LmactError, match=r"words\.txt is not (a list of words|UTF-8 text)"):
        opened(copy, "crossword")


def test_phoenix_keeps_our_starts_and_needs_known_actions(tmp_path):
    frames = write_phoenix(tmp_path, ["FIRE", "0", "left"])
    with pytest.raises(LmactError, match=r"'0', 'FIRE'.*0000/actions_txt\.bag.*demos\.action_map"):
        opened(tmp_path, "phoenix", "image")
    with pytest.raises(LmactError, match="turns 'FIRE' into 'shoot', which is no action"):
        opened(tmp_path, "phoenix", "image", FIRE="shoot")
    pool = opened(tmp_path, "phoenix", "image", FIRE="fire", **{"0": "noop"})
    steps = pool.demonstration(0).steps
    assert [step.action for step in steps] == ["fire", "noop", "left"]
    assert np.array_equal([step.observation.pixels() for step in steps], frames)
    assert (pool.evaluation_starts(), pool.warnings) == (None, [])
    assert pool.digest != opened(tmp_path, "phoenix", "image", FIRE="noop", **{"0": "fire"}).digest

    common = f"task=phoenix model=nearest shots=1 episodes=1 max_steps=2 demos.path={tmp_path}"
    whole = evaluate(tmp_path / "out", common, "demos.action_map={FIRE:fire,0:noop}")
    by_key = evaluate(
        tmp_path / "out", common, "+demos.action_map.0=noop demos.action_map.FIRE=fire"
    )
    assert (whole["status"], whole["folder"]) == ("complete", by_key["folder"])


def test_another_palette_draws_a_warning(tmp_path):
    write_phoenix(tmp_path, ["fire"], paint=lambda frame: frame // 2)
    assert "differ in look" in opened(tmp_path, "phoenix", "image").warnings[0]


def test_raw_frames_of_another_size_draw_a_warning(copy):
    for png in copy.glob("tic_tac_toe/*/observations_png.bag"):
        count = len(split_records(png.read_bytes()))
        png.with_name("observations_rgb.bag").write_bytes(bag([bytes(256 * 256 * 3)] * count))
        png.unlink()
    assert "are 256x256 and the live ones 768x768" in opened(copy, modality="image").warnings[0]
    (copy / FIRST / "observations_rgb.bag").write_bytes(bag([bytes(99)] * 2))
    with pytest.raises(LmactError, match=r"0000/observations_rgb\.bag does not hold raw frames"):
        opened(copy, modality="image")


def test_images_that_are_ours_draw_no_warning(copy):
    pool = opened(copy, "grid_world", "coords")
    with make_task("grid_world").make_env("image", 25) as env:
        for index, start in enumerate(pool.evaluation_starts()):
            frames = [env.reset(options={"start": start})[0]]
            frames += [env.step(step.action)[0] for step in pool.demonstration(index).steps[:-1]]
            file = copy / "grid_world_12x12" / pool.id(index) / "observations_rgb.bag"
            file.write_bytes(bag([frame.tobytes() for frame in frames]))
    assert opened(copy, "grid_world", "image").warnings == []


def test_text_in_another_layout_draws_a_warning(copy):
    for file in copy.glob("grid_world_12x12/*/observations_txt.bag"):
        file.write_bytes(bag([record + b"\n" for record in split_records(file.read_bytes())]))
    assert "laid out differently" in opened(copy, "grid_world").warnings[0]


def huge_png():
    encoded = io.BytesIO()
    PIL.Image.new("1", (4000, 4000)).save(encoded, "PNG")
    return encoded.getvalue()


def each_record(change):
    return lambda content: bag([change(record) for record in split_records(content)])


@pytest.mark.parametrize("as_zip", [False, True])
@pytest.mark.parametrize(
    ("name", "damage", "complaint"),
    [
        ("actions_txt", lambda content: content[:-3], "is cut short"),
        ("actions_txt", lambda content: b"", "is cut short"),
        ("actions_txt", each_record(lambda record: b"\xff" + record), "does not hold UTF-8"),
        ("actions_txt", lambda content: None, "is missing"),
        ("observations_txt", lambda content: bag(split_records(content)[:1]), "has 1 records"),
        ("observations_txt", each_record(lambda record: b"__import__('os')"), "holds no start"),
        ("observations_png", lambda content: content[: len(content) // 2], "is cut short"),
        ("observations_png", each_record(lambda record: record[:-40]), "does not hold PNG"),
        ("observations_png", each_record(pickle.dumps), "does not hold PNG"),
        ("observations_png", each_record(lambda record: huge_png()), ".* more than 4,194,304"),
    ],
)
def test_a_damaged_file_is_named_before_anything_runs(
    copy, tmp_path, name, damage, complaint, as_zip
):
    file = copy / "tic_tac_toe" / "demonstration_0003" / f"{name}.bag"
    content = damage(file.read_bytes())
    file.unlink() if content is None else file.write_bytes(content)
    path = zipped(copy, tmp_path / "lm_act.zip") if as_zip else copy
    with pytest.raises(LmactError, match=rf"demonstration_0003/{name}\.bag {complaint}"):
        opened(path, modality="image")


def test_files_of_another_episode_are_named(copy):
    first, second = (copy / "grid_world_12x12" / f"demonstration_000{n}" for n in (0, 1))
    shutil.copy(first / "observations_txt.bag", second)
    with pytest.raises(LmactError, match=r"0001/observations_txt\.bag does not show the start"):
        opened(copy, "grid_world")
    file = copy / "chess" / "demonstration_0001" / "actions_san.bag"
    file.write_bytes(bag(split_records(file.read_bytes())[::-1]))
    with pytest.raises(LmactError, match=r"0001/actions_san\.bag begins with .* illegal"):
        opened(copy, "chess", "fen")


def test_a_damaged_zip_is_named(copy, tmp_path):
    archive = zipped(copy, tmp_path / "lm_act.zip")
    content = bytearray(archive.read_bytes())
    with zipfile.ZipFile(archive) as file:
        member = file.getinfo(f"lm_act/{FIRST}/observations_png.bag")
    content[member.header_offset + 1000] ^= 1
    archive.write_bytes(content)
    with pytest.raises(LmactError, match=r"0000/observations_png\.bag cannot be read"):
        opened(archive, modality="image")
    archive.write_bytes(content[:-500])
    with pytest.raises(LmactError, match=r"lm_act\.zip is not a whole zip file"):
        opened(archive)


@pytest.mark.parametrize("limit", ["LARGEST_FILE_BYTES", "LARGEST_FOLDER_BYTES"])
def test_sizes_are_limited(copy, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(folders, limit, 100)
    with pytest.raises(LmactError, match=r"is larger than|holds more than"):
        opened(zipped(copy, tmp_path / "lm_act.zip"))


def test_a_path_without_demonstrations_is_an_error_not_a_skip(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for path in (tmp_path, tmp_path / "notes.txt", tmp_path / "absent"):
        with pytest.raises(LmactError, match=r"holds no demonstrations|does not exist") as caught:
            opened(path)
        assert not isinstance(caught.value, ImpossibleSetting)


def test_frames_are_checked_once_and_a_change_is_noticed(copy, monkeypatch):
    pool = opened(copy, modality="image")
    assert opened(copy, modality="image") is pool
    with monkeypatch.context() as new_process:
        new_process.setattr(archive_pool, "_opened", {})
        new_process.delattr(Bag, "check_observations")
        assert opened(copy, modality="image").digest == pool.digest
    file = copy / FIRST / "observations_png.bag"
    times = file.stat()
    file.write_bytes(bag(split_records(file.read_bytes())[::-1]))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert opened(copy, modality="image").digest != pool.digest
    with pytest.raises(LmactError, match=r"0000/observations_png\.bag has changed"):
        pool.demonstration(0)


def test_a_pool_file_is_a_valid_path(tmp_path):
    file = tmp_path / "small.jsonl.xz"
    make_pool(make_task("grid_world", size=4), file, workers=1)
    common = f"task=grid_world model=expert shots=2 episodes=2 demos.path={file}"
    fitting, other = sweep(tmp_path, common, "task.size=4,5")
    assert (fitting["score_normalized"], other["status"]) == (1.0, "skipped")
    with pytest.raises(LmactError, match="action_map is for the authors' archive"):
        evaluate(tmp_path, common, "task.size=4 demos.action_map={up:down}")
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(LmactError, match=r"small\.jsonl\.xz is not a whole lmact pool"):
        evaluate(tmp_path, common, "task.size=4")
