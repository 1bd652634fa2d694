"""Trains an adapter on `cue` with TRL's GRPO trainer, and evaluates it on held-out rules.

    pip install ".[grpo]"
    python examples/grpo.py --steps 100 --out adapters/grpo

A group is several replies to one prompt, taken from an episode of random play. The environment
plays each of them from that point and gives its reward.
"""

import argparse
import random

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

import lmact

GROUP = 8
ILLEGAL_REWARD = -0.25


def situations(env, count):
    """Prompts, each with the seed and the replies that lead to it."""
    rng = random.Random(0)
    for seed in range(count):
        (messages, info), replies, rows = env.reset(seed=seed), [], []
        while messages:
            # A tokenizer joins the transcript's last space to the reply, as in an evaluation.
            prompt = messages[0]["content"].removesuffix(" ")
            rows.append({"prompt": prompt, "seed": seed, "replies": [*replies]})
            replies.append(rng.choice(info["legal_actions"]))
            messages, _, _, _, info = env.step(replies[-1])
        yield rng.choice(rows)


def reward_of(env, seed, replies, completion):
    env.reset(seed=seed)
    for reply in replies:
        env.step(reply)
    _, reward, _, _, info = env.step(completion.partition("\n")[0])
    # A random action is played in place of an illegal reply, which must not be paid for it.
    return ILLEGAL_REWARD if info["illegal"] else reward


def train(settings, model_id, steps, out):
    env = lmact.make_prompt_env(**settings)

    def environment(completions, seed, replies, **_):
        return [reward_of(env, *each) for each in zip(seed, replies, completions, strict=True)]

    trainer = GRPOTrainer(
        model=model_id,
        reward_funcs=environment,
        train_dataset=Dataset.from_list(list(situations(env, steps))),
        peft_config=LoraConfig(r=8, target_modules="all-linear", task_type="CAUSAL_LM"),
        args=GRPOConfig(
            output_dir=out,
            max_steps=steps,
            num_generations=GROUP,
            per_device_train_batch_size=GROUP,
            max_completion_length=2,
            learning_rate=3e-4,
            model_init_kwargs={"dtype": "float32"},
            bf16=torch.cuda.is_available(),
            gradient_checkpointing=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        ),
    )
    trainer.train()
    trainer.save_model(out)
    return trainer


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a base model")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--episodes", type=int, default=100, help="of each evaluation")
    parser.add_argument("--out", default="adapters/grpo")
    options = parser.parse_args()

    settings = {"task": "cue", "trials": options.trials, "model": "smollm-base"}
    settings["model.id"] = options.model
    train(settings, options.model, options.steps, options.out)
    for name, adapter in {"before": {}, "after": {"model.adapter": options.out}}.items():
        run = lmact.evaluate(**settings, **adapter, split="unseen", episodes=options.episodes)
        print(f"Score {name} training: {run['score_mean']:.3f}")


if __name__ == "__main__":
    main()
