"""The one reader of thinking."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmact.prompts.replies import read_action
from lmact.prompts.thinking import find_answer, opens_thought, read_answer

# What a family writes before its thought, between it and the answer, and after the answer.
FORMS = {
    "qwen": ("<think>\n", "\n</think>\n\n", ""),
    "deepseek": ("<think>", "</think>", ""),
    "glm": ("\n<think>", "</think>\n", ""),
    "glm-v": ("<think>", "</think><answer><|begin_of_box|>", "<|end_of_box|></answer>"),
    "hunyuan": ("<think>\n", "\n</think>\n<answer>\n", "\n</answer>"),
    "hy3": ("<think:opensource>", "</think:opensource>", ""),
    "ernie": ("<think>\n", "\n</think>\n\n<response>\n", "\n</response>\n"),
    "exaone-deep": ("<thought>\n", "\n</thought>\n\n", ""),
    "seed-oss": ("<seed:think>", "</seed:think>", ""),
    "minimax-m3": ("<mm:think>", "</mm:think>", ""),
    "longcat": ("<longcat_think>\n", "\n</longcat_think>\n", ""),
    "k2-horizon": ("<ifm|think_fast>\n", "</ifm|think_fast>", ""),
    "magistral": ("[THINK]", "[/THINK]", ""),
    "kimi-vl": ("◁think▷", "◁/think▷", ""),
    "kimi-k3": (
        "<|open|>think<|sep|>",
        "<|close|>think<|sep|><|open|>response<|sep|>",
        "<|close|>response<|sep|><|close|>message<|sep|>",
    ),
    "apertus": ("<|inner_prefix|>", "<|inner_suffix|>", ""),
    "gemma-4": ("<|channel>thought\n", "<channel|>", ""),
    "gpt-oss": (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|return|>",
    ),
    "muse": (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>", "<|eot|>"),
    "command": ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    "north": ("<|START_THINKING|>", "<|END_THINKING|><|START_TEXT|>", "<|END_TEXT|>"),
    "inkling": (
        "<|content_thinking|>",
        "<|end_message|><|message_model|><|content_text|>",
        "<|end_message|><|content_model_end_sampling|>",
    ),
}
PLAIN = st.text(st.characters(exclude_characters="<[◁`'\""))
PIECES = st.sampled_from([piece for form in FORMS.values() for piece in form])


@pytest.mark.parametrize("family", FORMS)
def test_each_form_whole_opened_by_the_template_and_cut_off(family):
    opening, closing, ending = FORMS[family]
    thought = "It is near. Action: left"
    rest = f"{thought}{closing}up{ending}"
    for opened in (False, True):
        assert read_answer(opening + rest, opened=opened) == "up"
        assert read_answer(rest, opened=opened) == "up"
        assert read_answer(opening + thought, opened=opened) is None
    assert read_answer(thought, opened=True) is None
    assert opens_thought(f"<turn>assistant\n{opening}")
    assert not opens_thought(f"<turn>assistant\n{opening}{closing}")


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("analysisIt is near.assistantfinalup", "up"),
        (" to=selfIt is near.assistant to=userup", "up"),
        ("Here is my thought process:\nNear.\nHere is my response:\nup", "up"),
        ("Near.\n[BEGIN FINAL RESPONSE]\nup\n[END FINAL RESPONSE]\n<|end|>", "up"),
        ("<|channel|>final<|message|>up", "up"),
        ("<|START_RESPONSE|>up<|END_RESPONSE|>", "up"),
        ("</mm:think>up", "up"),
        ("<think>go up </think> up", "up"),
        ("It is near. </think> <answer> up </answer>", "up"),
        ("<think>a</think>\n<think>b</think></think>up", "up"),
        ("<think>a</think><think>Action: up", None),
        ("<think>a[/THINK]Action: up", None),
        ("<think>I end with `</think>`. Action: up", None),
        ("<think>I end with `</think>`.</think>up", "up"),
        ("No <think> tag, no </think> tag.\n</think>\nup", "up"),
        ("<think>a</think>", ""),
        ("<think>a</think>No </think>\nAction: up", "No </think>\nAction: up"),
        ("<think>a</think><answer>b</answer>\nAction: up", "b</answer>\nAction: up"),
        ("<think>a</think>Up.", "Up."),
    ],
)
def test_odd_replies(reply, answer):
    assert read_answer(reply) == answer


@pytest.mark.parametrize(
    "reply",
    [
        "",
        " up\n",
        "analysis",
        "analysis: the final move is clear.\nAction: up",
        "thought\nAction: up",
        "Here's my thought process:\nIt is near.\nAction: up",
        "Here are my reasoning steps:\nIt is near.\nAction: up",
        "It is near. Here is my response:\nup",
        "I need no <think> tag.\nAction: up",
        "I need no </think> tag.\nAction: up",
        "I need no `</think>`.\nAction: up",
        "I need no <think>...</think> block.\nAction: up",
        "The clue gives [THINK].\nAction: A1: THINK",
        "<thinking>It is near.</thinking>\nAction: up",
        "<answer>up</answer>",
    ],
)
def test_a_reply_without_thinking_is_unchanged(reply):
    assert read_answer(reply) == reply


def test_the_answers_place_and_the_wrapper_left_to_close():
    assert find_answer("<think></think>\n<answer>\nu") == ("u", 25, "\n</answer>")


@given(st.sampled_from(list(FORMS.values())), PLAIN, PLAIN)
def test_any_thought_is_dropped_and_any_answer_kept(form, thought, answer):
    opening, closing, ending = form
    assert read_answer(opening + thought + closing + answer + ending) == answer.strip()
    assert read_answer(opening + thought) is None
    assert read_answer(answer) == answer


@given(st.lists(PIECES | PLAIN).map(" or ".join))
def test_marks_in_a_chain_of_thought_leave_its_action(reasoning):
    assert read_action(read_answer(f"I need no {reasoning}.\nAction: up")) == "up"


@pytest.mark.parametrize(
    ("start", "repeated", "answer"),
    [
        ("", "<think>", None),
        ("", "<think></think>", ""),
        ("<think>", "`</think>`", None),
        ("</think>", "<answer> ", ""),
        ("</think>", " " * 9, ""),
        ("a", " a </think> a", ...),
        ("analysis", "assistant", ...),
    ],
)
def test_a_megabyte_of_marks_is_read(start, repeated, answer):
    # Quadratic work would take minutes.
    reply = start + repeated * (1_000_000 // len(repeated))
    assert read_answer(reply) == (reply if answer is ... else answer)
