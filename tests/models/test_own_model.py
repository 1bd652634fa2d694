"""A function, or a class with one method, as a model."""

import asyncio
import threading
from dataclasses import dataclass

import httpx
import pytest

import lmact
from tests.support.provider import Provider

PRICES = {"input": 1, "output": 2}


@pytest.fixture
def evaluate(tmp_path):
    def run(model, **settings):
        small = {"task": "grid_world", "episodes": 2, "max_steps": 2, "diagnose": False}
        quiet = {"output_dir": tmp_path, "wandb": {"mode": "disabled"}}
        return lmact.evaluate(model=model, **small | quiet | settings)

    return run


class Script:
    """Raises or returns each of these in turn, and then moves up."""

    def __init__(self, *outcomes):
        self.outcomes, self.seen = list(outcomes), []

    def model(self, **settings):
        def scripted(messages):
            self.seen.append(messages)
            if isinstance(
                outcome := self.outcomes.pop(0) if self.outcomes else "up", BaseException
            ):
                raise outcome
            return outcome

        return lmact.Model.from_function(scripted, retry_wait=0.001, **settings)


def up(messages):
    return "up"


async def up_later(messages):
    await asyncio.sleep(0)
    return "up"


class Echo(lmact.Model):
    def answer(self, messages):
        return "up"


@dataclass(frozen=True)
class Says(lmact.Model):
    word: str

    async def answer(self, messages):
        return lmact.Reply(text=self.word)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (lmact.Model.from_function(up), "up"),
        (lmact.Model.from_function(up_later, name="mine"), "mine"),
        (lmact.Model.from_function(lambda messages: up_later(messages)), "lambda"),
        (Echo(), "echo"),
        (Says("<think>down?</think>up"), "says"),
    ],
)
def test_it_plays_under_its_name_at_an_unknown_cost(evaluate, model, name):
    run = evaluate(model)
    assert (run["status"], run["model"], run["cost_usd"]) == ("complete", name, None)
    assert run["calls"] >= 2 and run["illegal_action_rate"] == 0 and model.is_free


def test_it_gets_roles_and_images(evaluate):
    script = Script()
    evaluate(script.model(), modality="image", prompt={"system": "Play."})
    system, user = script.seen[0]
    assert system == {"role": "system", "content": "Play."}
    (url,) = (block["image_url"]["url"] for block in user["content"] if "image_url" in block)
    assert url.startswith("data:image/png;base64,iVBOR")


def refusal(status):
    response = httpx.Response(status, headers={"Retry-After": "0"})
    return httpx.HTTPStatusError("no", request=None, response=response)


@pytest.mark.parametrize("error", [ConnectionError(), KeyError("choices"), refusal(429)])
def test_a_passing_failure_is_tried_again_and_never_scored(evaluate, error):
    script = Script(error)
    run = evaluate(script.model())
    assert (run["status"], run["illegal_action_rate"]) == ("complete", 0)
    assert len(script.seen) == run["calls"] + 1


@pytest.mark.parametrize(
    ("outcome", "calls", "words"),
    [
        (TypeError("odd"), 1, "TypeError: odd"),
        (KeyError("odd"), 2, "test_own_model.py, line"),
        (refusal(401), 1, "HTTPStatusError"),
        (None, 1, "returned None"),
        (lmact.Reply(text=None), 1, "Return the reply's text"),
    ],
)
def test_a_bug_stops_the_run_soon(evaluate, outcome, calls, words):
    script = Script(*[outcome] * 20)
    run = evaluate(script.model(), concurrency=1)
    assert (run["status"], run["calls"], len(script.seen)) == ("incomplete", 0, calls)
    assert words in run["reason"]


def test_an_interrupt_stops_gently_and_no_call_is_made_twice(evaluate, tmp_path):
    log = tmp_path / "calls.txt"

    def interrupted(messages):
        with log.open("a") as file:
            file.write(".")
        if log.read_text() == "..":
            raise KeyboardInterrupt
        return "up"

    model = lmact.Model.from_function(interrupted)
    with pytest.raises(KeyboardInterrupt, match="continues where it stopped"):
        evaluate(model, concurrency=1)
    run = evaluate(model)
    assert run["status"] == "complete" and len(log.read_text()) == run["calls"] + 1


def test_plain_calls_overlap_up_to_the_concurrency(evaluate):
    together = threading.Barrier(40, timeout=20)

    def waits(messages):
        together.wait()
        return "up"

    model = lmact.Model.from_function(waits, retries=0)
    assert evaluate(model, episodes=40, concurrency=40, max_steps=1)["status"] == "complete"


def test_one_that_is_not_thread_safe_is_called_alone(evaluate):
    busy = threading.Lock()

    def alone(messages):
        assert busy.acquire(blocking=False)
        threading.Event().wait(0.005)
        busy.release()
        return "up"

    model = lmact.Model.from_function(alone, thread_safe=False)
    assert evaluate(model, episodes=4, method={"votes": 3})["status"] == "complete"


def test_prices_apply_to_reported_usage_or_else_to_an_estimate(evaluate):
    reply = lmact.Reply(text="up", usage=lmact.Usage(input=1000, output=10))
    run = evaluate(Script(*[reply] * 9).model(name="exact", prices=PRICES))
    assert run["cost_usd"] == pytest.approx(run["calls"] * 1020e-6) and not run["warnings"]
    run = evaluate(Echo(prices=PRICES))
    assert run["tokens"]["output"] == run["calls"] and "estimated" in run["warnings"][0]
    assert run["cost_usd"] == pytest.approx((run["tokens"]["input"] + 2 * run["calls"]) / 1e6)


@pytest.mark.slow
def test_a_budget_holds_and_needs_both_prices(evaluate):
    model = lmact.Model.from_function(up, prices=PRICES, max_tokens=8)
    run = evaluate(model, episodes=100, budget_usd=0.01)
    assert run["status"] == "incomplete" and 0 < run["cost_usd"] <= 0.01 and not model.is_free
    with pytest.raises(lmact.LmactError, match="needs prices"):
        evaluate(Echo(), budget_usd=1)
    with pytest.raises(lmact.LmactError, match="Give both"):
        evaluate(Echo(prices={"input": 1}))


def test_bad_arguments_are_named(evaluate):
    with pytest.raises(lmact.LmactError, match=r"model\.price'"):
        lmact.Model.from_function(up, price=1)
    with pytest.raises(lmact.LmactError, match="must still define: answer"):
        evaluate(type("Mute", (lmact.Model,), {})())


@pytest.mark.parametrize("in_a_notebook", [False, True])
def test_an_async_client_lasts_from_one_call_to_the_next(evaluate, in_a_notebook):
    client, loops = httpx.AsyncClient(trust_env=False), set()

    async def ask(messages):
        loops.add(asyncio.get_running_loop())
        body = {"model": "gpt-4o", "messages": messages}
        headers = {"authorization": "Bearer key"}
        reply = await client.post(f"{provider.url}/v1/chat/completions", json=body, headers=headers)
        return reply.json()["choices"][0]["message"]["content"]

    def twice():
        model = lmact.Model.from_function(ask, retries=0)
        return [evaluate(model, shots=shots)["status"] for shots in (0, 1)]

    async def cells():
        await ask([{"role": "user", "content": "Hello"}])
        waiting = asyncio.create_task(asyncio.sleep(0, "done"))
        statuses = twice()
        assert await waiting == "done" and await ask([{"role": "user", "content": "Bye"}]) == "up"
        await client.aclose()
        return statuses

    with Provider(lambda seen: "up") as provider:
        assert (asyncio.run(cells()) if in_a_notebook else twice()) == ["complete"] * 2
    assert len(loops) == 1
