"""Stops a command whose stored run was produced by other code, defaults or weights.

Edited code and changed defaults give a run another folder, so the danger there is paying twice.
Another server leaves the folder as it is, so the danger there is showing a stale result.
"""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import yaml

from lmact.code import code_parts
from lmact.errors import LmactError
from lmact.identity import CODE, released_default
from lmact.models.base import Model, Served
from lmact.policies.base import Policy
from lmact.results.folder import RunFolder, find_runs
from lmact.results.labels import as_overrides, flatten
from lmact.results.migration import servers_in
from lmact.results.provenance import Provenance, read_provenance
from lmact.results.schema import Summary
from lmact.run.software import import_paths, software_of
from lmact.run.spec import RunSpec

_T = TypeVar("_T")
_MOST_NAMED = 5
# Stands for a model that its id alone names.
_PROVIDER = Served(address="")


@dataclass(frozen=True)
class _Stored:
    folder: RunFolder
    summary: Summary

    @cached_property
    def provenance(self) -> Provenance:
        """For a run that has no record of it, what its summary and config tell."""
        if recorded := read_provenance(self.folder):
            return recorded
        variant, served = (
            self.summary["variant"],
            servers_in(_stored_settings(self.folder), self.summary),
        )
        return Provenance(variant=variant, given=["wording", "method.wording"], served=served)


class StoredRuns:
    """The stored runs that asked a model, and the servers, as one launch finds them."""

    def __init__(self) -> None:
        self._runs: dict[Path, list[_Stored]] = {}
        self._served: dict[str, Served] = {}

    def resolve(self, spec: RunSpec) -> RunSpec:
        """`spec`, or the stored run that it continues. Raises if it would pay for one again."""
        if spec.on_change == "new" or not self._beside(spec) or spec.folder.episodes():
            return spec
        asked = spec.description()
        earlier = [each for each in self._beside(spec) if _is_same_command(each, spec, asked)]
        earlier.sort(key=lambda each: each.summary["shots"] != spec.shots)
        accepted = [each for each in earlier if asked["series"] in each.provenance.continued_by]
        if accepted or (earlier and spec.on_change == "continue"):
            return _continuing(spec, (accepted or earlier)[0])
        is_free = all(model.is_free for model in spec.policy.models().values())
        if is_free or not earlier or earlier[0].summary["shots"] != spec.shots:
            return spec
        stored = earlier[0]
        raise LmactError(
            f"This command's run is already stored in {stored.folder.path}, but "
            f"{_differences(stored, spec)}. Nothing was sent. Add on_change=continue to go on with "
            "the stored run, or on_change=new to pay for a new one beside it."
        )

    def check_servers(self, spec: RunSpec) -> None:
        """Raises if other weights played the run, or another point of its curve."""
        if spec.on_change == "continue" or not (beside := self._beside(spec)):
            return
        series = spec.description()["series"]
        for stored in (each for each in beside if each.summary["series"] == series):
            for role, model in spec.policy.models().items():
                if (key := repr(model)) not in self._served:
                    self._served[key] = model.served() or _PROVIDER
                _check_server(stored, role, model, self._served[key])

    def _beside(self, spec: RunSpec) -> list[_Stored]:
        """The runs of the same task and model that hold any reply."""
        if not spec.policy.models():
            return []
        parent = spec.folder.path.parent
        if parent not in self._runs:
            self._runs[parent] = [*filter(None, map(_read_run, find_runs(parent)))]
        return self._runs[parent]


def provenance_of(spec: RunSpec) -> Provenance:
    """The run's record so far, with what this launch adds. Raises if its server has changed."""
    stored = _read_run(spec.folder)
    variant = spec.description()["variant"]
    record = Provenance(variant=variant, given=sorted(spec.given), code=_own_code(spec))
    record = stored.provenance if stored else record
    _note_origin(record, spec)
    for role, model in spec.policy.models().items():
        served = model.served() or _PROVIDER
        if stored and spec.on_change != "continue":
            _check_server(stored, role, model, served)
        if served not in record.served.setdefault(role, []):
            record.served[role].append(served)
    if spec.continues and spec.continues.series not in record.continued_by:
        record.continued_by.append(spec.continues.series)
    return record


def _note_origin(record: Provenance, spec: RunSpec) -> None:
    """A launch that only finds the run finished has not made it, and leaves its origin alone."""
    summary, earlier = None, Provenance()
    with suppress(LmactError, OSError):
        summary = spec.folder.read_summary()
        earlier = read_provenance(spec.folder) or earlier
    record.command, record.software = earlier.command, earlier.software
    record.import_paths = list(dict.fromkeys([*import_paths(), *earlier.import_paths]))
    if not (summary and _is_finished(summary, spec)):
        software = software_of(spec)
        record.command = spec.source.command
        record.software = [*(each for each in earlier.software if each != software), software]


def _is_finished(summary: Summary, spec: RunSpec) -> bool:
    """Whether the stored run has all that `spec` asks for."""
    is_precise = (summary.get("precision") or 0) <= (spec.precision or 0)
    is_whole = summary["status"] == "complete" and summary["episodes"] >= spec.episodes
    return is_precise and is_whole and {*summary["episode_numbers"]} <= {*spec.folder.episodes()}


def _read_run(folder: RunFolder) -> _Stored | None:
    """None unless it holds a reply. A damaged run is refused or mended by its own command."""
    with suppress(LmactError, OSError):
        summary = folder.read_summary()
        if summary and (summary["calls"] or folder.has_calls()):
            return _Stored(folder, summary)
    return None


def _changed_keys(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    before, after = flatten(then), flatten(now)
    missing = object()
    keys = sorted((before.keys() | after.keys()) - {"shots"})
    return [key for key in keys if before.get(key, missing) != after.get(key, missing)]


def _is_same_command(stored: _Stored, spec: RunSpec, asked: Mapping[str, Any]) -> bool:
    """Whether, shots aside, the two differ only in what neither command asked for."""
    summary, provenance = stored.summary, stored.provenance
    variants = map(_without_contents, (summary["variant"], provenance.variant))
    if _without_contents(asked["variant"]) not in variants or summary["modality"] != spec.modality:
        return False
    changed = _changed_keys(summary["identity"], asked["identity"])
    return bool(changed) and {*spec.given, *provenance.given}.isdisjoint(changed)


def _without_contents(variant: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in variant.items() if not key.endswith(".content")}


def _follows_from_code(key: str) -> bool:
    return key == "pool" or key.endswith(CODE)


def _continuing(spec: RunSpec, stored: _Stored) -> RunSpec:
    """`spec` under the stored run's settings and identity."""
    identity, method = stored.summary["identity"], spec.method
    if method:
        model = _with_settings(method.model, identity["model"])
        own = _with_settings(method, identity.get("method", {}), "name", "model")
        policy: Policy = replace(own, model=model)
    else:
        policy = _with_settings(spec.policy, identity["model"])
    restored = replace(
        spec,
        task=_with_settings(spec.task, identity["task"]),
        policy=policy,
        prompt=_with_settings(spec.prompt, identity.get("prompt", {})),
    )
    if not all(map(_follows_from_code, _changed_keys(identity, restored.stored_identity))):
        raise LmactError(
            f"The run in {stored.folder.path} cannot be continued here, because "
            f"{_differences(stored, restored)}. Go back to what it was played with, or add "
            "on_change=new to pay for a new run."
        )
    return restored.continuing(identity, spec.description()["series"])


def _with_settings(component: _T, identity: Mapping[str, Any], *kept: str) -> _T:
    """A copy with those values of a stored identity that are plain settings."""
    values = {}
    for field in dataclasses.fields(component):  # type: ignore[arg-type]
        if not field.init or field.metadata.get("operational") or field.name in kept:
            continue
        now, then = (
            getattr(component, field.name),
            identity.get(field.name, released_default(field)),
        )
        if dataclasses.is_dataclass(now) and isinstance(then, Mapping):
            values[field.name] = _with_settings(now, then)
        elif all(isinstance(each, str | int | float | None) for each in (now, then)):
            values[field.name] = then
    return replace(component, **values)  # type: ignore[type-var]


def _differences(stored: _Stored, spec: RunSpec) -> str:
    then, now = flatten(stored.summary["identity"]), flatten(spec.stored_identity)
    keys = _changed_keys(then, now)
    said = []
    if any(key.endswith(CODE) for key in keys):
        keys = [key for key in keys if not _follows_from_code(key)]
        said.append(_edits(stored.provenance.code, _own_code(spec)))
    settings = _stored_settings(stored.folder) | then
    for key in keys:
        before = as_overrides({key: settings.get(key, "the default")})
        after = as_overrides({key: now.get(key, "the default")})
        said.append(f"it has {before}, where this one has {after}")
    return "; ".join(said)


def _edits(then: Mapping[str, str], now: Mapping[str, str]) -> str:
    if not then:
        return "it has no record of your code, which may have been edited since"
    names = _changed_keys(then, now)
    more = " and more" if len(names) > _MOST_NAMED else ""
    where = f" ({', '.join(names[:_MOST_NAMED])}{more})" if names else ""
    return f"your code{where} or Python's version has changed since"


def _own_code(spec: RunSpec) -> dict[str, str]:
    components = (spec.task, spec.policy, *spec.policy.models().values())
    parts = (code_parts(each) for own in components for each in (type(own), own))
    return {name: part for each in parts for name, part in each.items()}


def _stored_settings(folder: RunFolder) -> dict[str, Any]:
    with suppress(OSError, yaml.YAMLError, AttributeError):
        return flatten(folder.read_config())
    return {}


def _check_server(stored: _Stored, role: str, model: Model, served: Served) -> None:
    """Weights decide where the server tells them, and otherwise its address does."""
    known = stored.provenance.served.get(role, [])
    if served.weights and (telling := [each for each in known if each.weights]):
        known, same = telling, any(each.weights == served.weights for each in telling)
    else:
        same = any(each.address == served.address for each in known)
    if known and not same:
        raise LmactError(
            f"{model.id} was {_in_words(known[0])} for the run in {stored.folder.path}, and is "
            f"now {_in_words(served)}. Nothing was sent. If these are the same weights, add "
            "on_change=continue. To begin a new run, add a tag, as in tag=second."
        )


def _in_words(served: Served) -> str:
    if served == _PROVIDER:
        return "served by its provider"
    weights = f" with {as_overrides(served.weights)}" if served.weights else ""
    return f"served at {served.address}{weights}"
