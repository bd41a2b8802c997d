"""How a tuning record names a choice and its code, and which choices a record's rows stand for."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gfxpack_runtime
from gfxpack._autotune.choice import Choice
from gfxpack._autotune.keys import config_fields, digest, problem_key
from gfxpack._codegen.tile.instruction import instructions_for
from gfxpack._codegen.tile.scaled import gemm_instructions
from gfxpack._errors import Error
from gfxpack._fusion import Group
from gfxpack._ir.primitives import Attention, Contract
from gfxpack._kernels import Candidate, rank
from gfxpack._kernels.gemm.config import GemmConfig
from gfxpack._lowering import PLAIN, implementations
from gfxpack._targets import Target, timing_constants
from gfxpack._toolchain import toolchain_version
from gfxpack_runtime._shared import Measurement, read_record, simulated_device

Records = Mapping[tuple[str, str], list[Measurement]]
"""The usable rows by target and problem key, in order of preference."""

_FIRST_RELEASE_TOOLCHAIN = "ziglang 0.17.1"
_RENAMED = {"band": "group_m", "sharers": "threads_per_row", "repeats": "rows_per_thread"}


class MeasuredChoice(NamedTuple):
    choice: Choice
    """Its seconds are the measured ones."""
    fingerprint: str | None
    """That of the code which was timed. A row of the first release has none."""
    is_simulated: bool = False


def describe(choice: Choice) -> dict[str, Any]:
    """A row's `config`."""
    launches = [config_fields(candidate.config) for candidate in choice.candidates]
    name = choice.implementation.name
    return launches[0] if name == PLAIN else {"implementation": name, "launches": launches}


def fingerprint(code_hashes: Iterable[str]) -> str:
    """A row's `source`: the toolchain, and a hash of what it made of each launch's kernel."""
    return f"{toolchain_version()} {digest(*code_hashes)}"


def read_records(paths: Iterable[Path]) -> Records:
    found = defaultdict(list)
    try:
        for path in paths:
            for row in read_record(path):
                found[row.target, row.problem].append(row)
    except gfxpack_runtime.Error as error:
        raise Error(str(error)) from None
    return {key: _fastest_first(rows) for key, rows in found.items()}


def rows_for(records: Records, key: str, group: Group, target: Target) -> list[Measurement]:
    """The group's rows, then the first release's, whose keys left out checks and constants."""
    rows = records.get((target.name, key), [])
    if not records or (group.overflow_slot is None and not group.weight_slots):
        return rows
    slots = tuple(replace(x, is_constant=False) for x in group.slots[: group.overflow_slot])
    unchecked = replace(group, slots=slots, overflow_slot=None)
    older = records.get((target.name, problem_key(unchecked)), [])
    return [*rows, *filter(_is_of_first_release, older)]


def _fastest_first(rows: Sequence[Measurement]) -> list[Measurement]:
    """Times compare only within a device, so the device that tried the most comes first.

    Code that failed on any device is left out, though the emulator cannot overrule a real one.
    """
    failed = {row.source for row in rows if row.seconds is None and not row.is_simulated}
    tried = Counter(device for device, _ in {(row.device, row.source) for row in rows})
    usable = (row for row in rows if row.seconds and row.source not in failed)
    return sorted(usable, key=lambda row: (-tried[row.device], row.device, row.seconds, row.source))


def measured_choices(
    rows: Sequence[Measurement], group: Group, target: Target
) -> list[MeasuredChoice]:
    """The rows that could still hold: of this toolchain, and of choices that are still offered.

    Any measurement comes before a simulated time, which holds only for the target's constants.
    """
    offered = {each.name: each for each in implementations(group, target)}

    @cache
    def candidates(launched: Group) -> dict[str, Candidate]:
        return {_text(config_fields(x.config)): x for x in rank(launched, target, None)}

    def offer(launched: Group, fields: object) -> Candidate | None:
        found = candidates(launched).get(_text(fields))
        return found and _in_order_of(fields, found, launched)

    def find(config: Mapping[str, Any]) -> Choice | None:
        implementation = offered.get(str(config.get("implementation", PLAIN)))
        configs = config.get("launches", [config])
        if not implementation or not isinstance(configs, list):
            return None
        pairs = zip(implementation.launches, configs, strict=False)
        found = tuple(filter(None, (offer(x.group, y) for x, y in pairs)))
        return Choice(implementation, found) if len(found) == len(implementation.launches) else None

    current, migrated = [], []
    timeline = simulated_device(timing_constants(target))
    for row in (each for each in rows if not each.is_simulated or each.device == timeline):
        if row.source.rpartition(" ")[0] == toolchain_version() and (choice := find(row.config)):
            current.append(MeasuredChoice(_timed(choice, row), row.source, row.is_simulated))
        elif _can_be_migrated(row) and (choice := find(_migrated(row.config, group, target))):
            migrated.append(MeasuredChoice(_timed(choice, row), None))
    return sorted(current + migrated, key=lambda each: each.is_simulated)


def _text(config: object) -> str:
    """A configuration as a key. It leaves out `group_m`, since a ranking has only a few values."""
    fields = config | {"group_m": None} if isinstance(config, dict) else config
    return json.dumps(fields, sort_keys=True)


def _in_order_of(fields: Any, candidate: Candidate, group: Group) -> Candidate | None:
    """The candidate with the recorded `group_m`, if that divides its rows of tiles."""
    config, group_m = candidate.config, fields.get("group_m")
    if not isinstance(config, GemmConfig):
        return candidate
    down = config.grid(group.space).down
    if type(group_m) is not int or group_m < 1 or (isinstance(down, int) and down % group_m):
        return None
    return replace(candidate, config=replace(config, group_m=group_m))


def _timed(choice: Choice, row: Measurement) -> Choice:
    """The measured time is shared among the launches as the modelled time is."""
    scale = (row.seconds or 0.0) / choice.seconds
    candidates = tuple(replace(x, seconds=x.seconds * scale) for x in choice.candidates)
    return replace(choice, candidates=candidates)


def _is_of_first_release(row: Measurement) -> bool:
    """Its rows hold a bare hash of source text, which says nothing of today's code."""
    return re.fullmatch("[0-9a-f]{64}", row.source) is not None


def _can_be_migrated(row: Measurement) -> bool:
    return _is_of_first_release(row) and toolchain_version() == _FIRST_RELEASE_TOOLCHAIN


def _migrated(config: Mapping[str, Any], group: Group, target: Target) -> Mapping[str, Any]:
    """A configuration of the first release, in today's fields."""
    fields = {_RENAMED.get(name, name): value for name, value in config.items()}
    product = group.anchor
    if target.is_cpu or product is None or not isinstance(product.op, Attention | Contract):
        return fields
    fields["schedule"] = "register_prefetch" if fields.pop("lag", False) else "plain"
    # That release always took the first instruction that suits the operands.
    if isinstance(product.op, Contract):
        fields["taps"] = 1
        return fields | {"instruction": next(iter(gemm_instructions(product, target)))}
    fields["waves_head"] = 1
    return fields | {"instruction": next(iter(instructions_for(target, product.op.operand_type)))}
