import io
from itertools import product
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lmact.results.folder import RunFolder
from lmact.results.loading import load_results
from lmact.tracking.contents import sweep_rows, worth_watching
from lmact.tracking.videos import _moments, _scene, episode_gif
from tests.report.made_up import store_run
from tests.support import running


def test_runs_that_look_alike_keep_series_of_their_own(tmp_path):
    summary = running.evaluate(tmp_path, "episodes=1")
    changes = [{}, {"shots": 1}, {"seed": 1}, {"wording": "other"}]
    twins = [{**summary, "identity": summary["identity"] | change} for change in changes]
    first, *same, other = (row["series"] for row in sweep_rows(twins))
    assert same == [first] * 2 and other != first


def test_a_swept_key_is_charted_over_pooled_seeds_with_its_trend(tmp_path):
    from lmact.tracking.uploads import _keys

    for limit, seed in product((10, 20, 30), (0, 1)):
        scores = [limit / 10 + seed] * (30 if seed else 10)
        store_run(tmp_path, scores, variant={"model.max_tokens": limit, "seed": seed})
    logged = dict(_keys(sweep_rows(load_results(tmp_path))))
    assert logged["grid_world/score_by_model_max_tokens"].table.data == [
        ["m coords shots=0", limit, limit / 10 + 0.75] for limit in (10, 20, 30)
    ]
    ((_, key, _, trend, *_, verdict, _),) = logged["trends"].data
    assert (key, trend, verdict) == ("model.max_tokens", 2, "better")


def test_videos_are_of_the_best_median_and_worst_episodes():
    summary = {"scores": [0.5, 1.0, -1.0], "episode_numbers": [0, 3, 7]}
    assert worth_watching(summary) == {"best": 3, "median": 0, "worst": 7}
    assert worth_watching({"scores": [], "episode_numbers": []}) == {}


def test_a_video_shows_each_picture_of_the_episode(tmp_path):
    summary = running.evaluate(tmp_path, "task=grid_world modality=image model=expert episodes=1")
    folder = RunFolder(Path(summary["folder"]))
    gif = Image.open(io.BytesIO(episode_gif(folder, 0)))
    observations = folder.journal(0).observations()
    assert gif.n_frames == len(observations) > 1
    for step, stored in enumerate(observations):
        gif.seek(step)
        shown = np.asarray(gif.convert("RGB"), int)[8:392:2, 8:392:2]
        assert np.abs(shown - folder.load(stored).pixels()).max() <= 16


@given(st.text(), st.sampled_from([1, 3000]))
def test_any_text_makes_a_frame_of_bounded_size(text, repeats):
    frame, _ = _scene(text * repeats)
    assert 0 < min(frame.shape) <= max(frame.shape) <= 960


def test_a_video_shows_the_end_of_every_trial(tmp_path):
    summary = running.evaluate(tmp_path, "task=cue model=expert trials=2 episodes=1")
    headings = [
        heading for _, heading, _ in _moments(RunFolder(Path(summary["folder"])).journal(0))
    ]
    assert headings[3:6] == [
        "trial 1, step 3, score 0.75",
        "trial 1, end, score 1",
        "trial 2, step 0, score 0",
    ]
    assert len(headings) == 10
