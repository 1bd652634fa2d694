"""LoRA through peft: a model with an adapter, and the steps that train one."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import peft
import torch

from lmact.core import derive_seed
from lmact.errors import LmactError, excerpt
from lmact.models.local.network import Level, Network
from lmact.models.local.proof import proven_paths
from lmact.training.examples import Example
from lmact.training.muon import Muon

# The shares of the steps over which the learning rate rises from zero, and falls to it again.
_WARM_UP, _DECAY = 0.05, 0.4
# Bounds the memory of one pass, unless a single example is longer.
_TOKENS_PER_PASS = 1024
_OPTIMIZERS: dict[str, Callable[[list[Any]], torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.Adam, betas=(0.9, 0.95)),
    "muon": Muon,
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    # Raised when the same settings would train otherwise.
    version: int
    rank: int
    learning_rate: float
    epochs: int
    seed: int
    optimizer: Literal["adam", "muon"] = "adam"
    # In steps, in place of the usual share of them.
    warm_up: int | None = None


def with_adapter(network: Network, rank: int, seed: int = 0) -> Any:
    """A peft model with a new adapter. It shares the network's weights and leaves it untouched."""
    weights = {id(each): each for each in network.module.parameters()}
    module = copy.deepcopy(network.module, weights)
    # Mamba's kernels read these weights directly, so peft refuses them.
    fused = [
        n for n, _ in module.named_modules() if n.endswith(("mixer.out_proj", "mamba.out_proj"))
    ]
    routers, matrices = _expert_weights(module)
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        exclude_modules=fused + routers or None,
        target_parameters=matrices or None,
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


def _expert_weights(module: Any) -> tuple[list[str], list[str]]:
    """The routers of a mixture of experts, and the matrices that no plain linear layer holds."""
    routers, matrices = [], []
    for name, layer in module.named_modules():
        kind = type(layer).__name__
        is_router = kind.endswith(("Router", "Gate", "Gating"))
        if is_router or "Expert" in kind:
            own = layer.named_parameters(name, recurse=False)
            matrices += [key for key, value in own if value.ndim > 1 and "bias" not in key]
        if is_router and isinstance(layer, torch.nn.Linear):
            routers.append(name)
    return routers, matrices


class Trainer:
    """Takes one step for each batch."""

    def __init__(self, network: Network, batches: Sequence[list[Example]], recipe: Recipe) -> None:
        longest = max(example.length for batch in batches for example in batch)
        self._reads_trees = proven_paths(network, longest).level == Level.TREES
        self.model = with_adapter(network, recipe.rank, recipe.seed)
        self.batches = batches
        # Of each step taken.
        self.losses: list[float] = []
        self._network = Network(self.model.get_base_model(), network.version)
        # Such a processor multiplies 16-bit matrices over twice as fast. Others emulate them.
        self._mixes_precision = torch.cpu._is_avx512_bf16_supported()
        self._learning_rate = recipe.learning_rate
        self._weights = [each for each in self.model.parameters() if each.requires_grad]
        self._optimizer = _OPTIMIZERS[recipe.optimizer](self._weights)
        self._warm_up = recipe.warm_up or _WARM_UP * len(batches)

    def step(self, check: Callable[[], None]) -> None:
        """Learns from the next batch. If `check` raises, between passes, nothing has changed."""
        done, steps = len(self.losses), len(self.batches)
        batch = self.batches[done]
        self._optimizer.zero_grad()
        answers, total = sum(len(example.targets()) for example in batch), 0.0
        for examples in self._passes(batch):
            check()
            with torch.autocast("cpu", torch.bfloat16, enabled=self._mixes_precision):
                loss = answer_loss(self._network, examples) / answers
            loss.backward()
            total += loss.item()
        if not math.isfinite(total + torch.nn.utils.clip_grad_norm_(self._weights, 1.0).item()):
            raise LmactError(
                f"The numbers overflowed at step {done + 1} of training. Lower the "
                "learning_rate, or set model.dtype=bfloat16 or float32."
            )
        share = min(1, (done + 1) / self._warm_up, (steps - done) / (_DECAY * steps))
        self._optimizer.param_groups[0]["lr"] = self._learning_rate * share
        self._optimizer.step()
        self.losses.append(total)

    def _passes(self, batch: Sequence[Example]) -> Iterator[list[Example]]:
        """The batch in parts that one pass can read as each example would be read alone."""
        # A long prefix that all share must leave room for more than one of them.
        most = max(_TOKENS_PER_PASS, max(len(example.prompt) for example in batch) * 5 // 4)
        if self._reads_trees:
            most = min(most, self._network.context or most)
        nodes: dict[tuple[int, int], int] = {}
        together: list[Example] = []
        for example in sorted(batch, key=lambda each: (each.prompt, each.answer)):
            is_line = len(_add_path(nodes, example)) == len(nodes)
            lengths = [each.length for each in (*together, example)]
            fits = is_line or (self._reads_trees and len(nodes) <= most)
            if together and (
                not fits or self._network.rescaling.differs(min(lengths), max(lengths))
            ):
                yield together
                nodes, together = {}, []
                _add_path(nodes, example)
            together.append(example)
        yield together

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


def answer_loss(network: Network, examples: Sequence[Example]) -> Any:
    """How far the model is from the examples' targets, summed, in one pass with no padding.

    It is the Kullback-Leibler divergence, which for a single right token is the cross-entropy.
    The examples are laid out as a tree, so the tokens that several begin with are read once.
    """
    nodes: dict[tuple[int, int], int] = {}
    paths = [_add_path(nodes, example) for example in examples]
    module, device = network.module, network.module.device
    pairs = zip(paths, examples, strict=True)
    targets = [(path[at - 1], chances) for path, each in pairs for at, chances in each.targets()]
    scored = [node for node, _ in targets]
    inputs: dict[str, Any] = {}
    # Examples that each continue the one before are a single sequence, which needs no mask.
    if len(nodes) > max(map(len, paths)):
        mask = torch.full((len(nodes), len(nodes)), torch.finfo(module.dtype).min)
        positions = torch.zeros(len(nodes), dtype=torch.long)
        for path in map(torch.tensor, paths):
            mask[path[:, None], path] = mask[path[:, None], path].triu(1)
            positions[path] = torch.arange(len(path))
        inputs["attention_mask"] = mask[None, None].to(device, module.dtype)
        inputs["position_ids"] = positions[None].to(device)
    keeps_some = "logits_to_keep" in network.arguments
    if keeps_some:
        inputs["logits_to_keep"] = torch.tensor(scored, device=device)
    tokens = torch.tensor([[token for _, token in nodes]], device=device)
    network.reset(len(nodes))
    logits = module(input_ids=tokens, use_cache=False, **inputs).logits[0]
    logits = logits if keeps_some else logits[scored]
    entries = [(row, *each) for row, (_, own) in enumerate(targets) for each in own.items()]
    rows, columns, wanted = (
        torch.tensor(each, device=device) for each in zip(*entries, strict=True)
    )
    return (wanted * (wanted.log() - logits.float().log_softmax(-1)[rows, columns])).sum()


def _add_path(nodes: dict[tuple[int, int], int], example: Example) -> list[int]:
    """The nodes of the tokens that are read. `nodes` numbers each by its parent and its token."""
    path = [-1]
    for token in (*example.prompt, *example.answer[:-1]):
        path.append(nodes.setdefault((path[-1], token), len(nodes)))
    return path[1:]
