"""LoRA through peft: a model with an adapter, and the steps that train one."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import peft
import torch

from lmact.core import derive_seed, random_stream
from lmact.errors import LmactError, excerpt
from lmact.models.local.network import Network

_BATCH_SIZE = 16
# The shares of the steps over which the learning rate rises from zero, and falls to it again.
_WARM_UP, _DECAY = 0.05, 0.4
# Bounds the memory of one pass, unless a single example is longer.
_TOKENS_PER_PASS = 1024


class Example(NamedTuple):
    """Tokens. The loss is on those of the answer."""

    prompt: list[int]
    answer: list[int]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    # That of the method, which is raised when the same settings would train otherwise.
    version: int
    rank: int
    learning_rate: float
    epochs: int
    seed: int


def with_adapter(network: Network, rank: int, seed: int = 0) -> Any:
    """A peft model with a new adapter. It shares the network's weights and leaves it untouched."""
    weights = {id(each): each for each in network.module.parameters()}
    module = copy.deepcopy(network.module, weights)
    # Mamba's kernels read these weights directly, so peft refuses them.
    fused = [
        n for n, _ in module.named_modules() if n.endswith(("mixer.out_proj", "mamba.out_proj"))
    ]
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        exclude_modules=fused or None,
        task_type="CAUSAL_LM",
    )
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        torch.default_generator.manual_seed(derive_seed(seed, "adapter"))
        try:
            # Without dropout, the step's number is all the chance that resuming has to restore.
            return peft.get_peft_model(module, config).eval()
        except ValueError as error:
            raise LmactError(
                f"peft cannot put LoRA on a {module.config.model_type} model: "
                f"{excerpt(str(error), 200)} Choose another model."
            ) from error


class Trainer:
    """Adam on shuffled batches."""

    def __init__(self, network: Network, examples: Sequence[Example], recipe: Recipe) -> None:
        self.model = with_adapter(network, recipe.rank, recipe.seed)
        self.batches = list(_batches(examples, recipe.epochs, recipe.seed))
        # Of each step taken.
        self.losses: list[float] = []
        self._packs = network.reads_trees
        # Such a processor multiplies 16-bit matrices over twice as fast. Others emulate them.
        self._mixes_precision = torch.cpu._is_avx512_bf16_supported()
        self._learning_rate = recipe.learning_rate
        self._weights = [each for each in self.model.parameters() if each.requires_grad]
        self._optimizer = torch.optim.Adam(self._weights, betas=(0.9, 0.95))

    def step(self, check: Callable[[], None]) -> None:
        """Learns from the next batch. If `check` raises, between passes, nothing has changed."""
        done, steps = len(self.losses), len(self.batches)
        batch = self.batches[done]
        self._optimizer.zero_grad()
        answers, total = sum(len(example.answer) for example in batch), 0.0
        for examples in _passes(batch) if self._packs else ([each] for each in batch):
            check()
            with torch.autocast("cpu", torch.bfloat16, enabled=self._mixes_precision):
                loss = answer_loss(self.model.get_base_model(), examples) / answers
            loss.backward()
            total += loss.item()
        if not math.isfinite(total + torch.nn.utils.clip_grad_norm_(self._weights, 1.0).item()):
            raise LmactError(
                f"The numbers overflowed at step {done + 1} of training. Lower "
                "method.learning_rate, or set model.dtype=bfloat16 or float32."
            )
        share = min(1, (done + 1) / (_WARM_UP * steps), (steps - done) / (_DECAY * steps))
        self._optimizer.param_groups[0]["lr"] = self._learning_rate * share
        self._optimizer.step()
        self.losses.append(total)

    def state(self) -> dict[str, Any]:
        return {
            "adapter": peft.get_peft_model_state_dict(self.model, save_embedding_layers=False),
            "optimizer": self._optimizer.state_dict(),
            "losses": self.losses,
        }

    def restore(self, state: dict[str, Any]) -> None:
        peft.set_peft_model_state_dict(self.model, state["adapter"])
        self._optimizer.load_state_dict(state["optimizer"])
        self.losses = state["losses"]


def answer_loss(module: Any, examples: Sequence[Example]) -> Any:
    """The summed cross-entropy of the answers' tokens, in one pass with no padding.

    The examples are laid out as a tree, so the tokens that several begin with are read once.
    """
    nodes: dict[tuple[int, int], int] = {}
    paths = [_add_path(nodes, example) for example in examples]
    device = module.device
    inputs: dict[str, Any] = {"logits_to_keep": len(examples[0].answer)}
    if len(examples) > 1:
        mask = torch.full((len(nodes), len(nodes)), torch.finfo(module.dtype).min)
        positions = torch.zeros(len(nodes), dtype=torch.long)
        for path in map(torch.tensor, paths):
            mask[path[:, None], path] = mask[path[:, None], path].triu(1)
            positions[path] = torch.arange(len(path))
        pairs = zip(paths, examples, strict=True)
        scored = [node for path, example in pairs for node in path[-len(example.answer) :]]
        inputs = {
            "attention_mask": mask[None, None].to(device, module.dtype),
            "position_ids": positions[None].to(device),
            "logits_to_keep": torch.tensor(scored, device=device),
        }
    tokens = torch.tensor([[token for _, token in nodes]], device=device)
    targets = torch.tensor([token for each in examples for token in each.answer], device=device)
    logits = module(input_ids=tokens, use_cache=False, **inputs).logits[0, -len(targets) :]
    return torch.nn.functional.cross_entropy(logits.float(), targets, reduction="sum")


def _add_path(nodes: dict[tuple[int, int], int], example: Example) -> list[int]:
    """The nodes of the tokens that are read. `nodes` numbers each by its parent and its token."""
    path = [-1]
    for token in (*example.prompt, *example.answer[:-1]):
        path.append(nodes.setdefault((path[-1], token), len(nodes)))
    return path[1:]


def _batches(examples: Sequence[Example], epochs: int, seed: int) -> Iterator[list[Example]]:
    for epoch in range(epochs):
        order = random_stream(seed, epoch, "batches").sample(examples, len(examples))
        for start in range(0, len(order), _BATCH_SIZE):
            yield order[start : start + _BATCH_SIZE]


def _passes(batch: Sequence[Example]) -> Iterator[list[Example]]:
    # A long prefix that all share must leave room for more than one of them.
    most = max(_TOKENS_PER_PASS, max(len(example.prompt) for example in batch) * 5 // 4)
    nodes: dict[tuple[int, int], int] = {}
    together: list[Example] = []
    for example in sorted(batch):
        _add_path(nodes, example)
        if together and len(nodes) > most:
            yield together
            nodes, together = {}, []
            _add_path(nodes, example)
        together.append(example)
    yield together
