"""Merging neighbouring calls into one, which saves launches. `_autotune` decides where it pays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, groupby
from typing import NamedTuple

from gfxpack._fusion import Buffer, Call, Fusion, Group
from gfxpack._fusion.steps import HostStep, StepList
from gfxpack._lowering.chains import chain_calls
from gfxpack._lowering.norms import fold_norm
from gfxpack._targets import Target

LONGEST_MERGE = 3


class Merge(NamedTuple):
    """A bundle's recipe lists these, so that `verify` can make the same calls."""

    kind: str
    first: int
    """The first call's place among all the calls of a fusion."""
    length: int


def merge_kinds(target: Target) -> list[str]:
    if target.is_cpu:
        return []
    # A folded norm's operand is not brought near 1, so the products must take any fp16 value.
    is_exact = not target.packed_dot and "flushes_subnormal_factors" not in target.features
    return ["norm", "chain"] if is_exact else ["chain"]


class Merger:
    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self._fold_norm = cache(fold_norm)  # It reads all the product's weights.
        self._numbers = {call: number for number, call in enumerate(fusion.calls)}
        steps = [step for block in _blocks(fusion.steps) for step in block]
        self._users: dict[Buffer, list[Call | HostStep]] = defaultdict(list)
        for step in steps:
            for buffer in (*step.reads, *step.writes):
                self._users[buffer].append(step)
        numbered = list(enumerate(fusion.calls))
        self._last_uses = {x: n for n, call in numbered for x in call.buffers}
        self._first_uses = {x: n for n, call in reversed(numbered) for x in call.buffers}
        changes = [0] * (len(numbered) + 1)
        for buffer in (x for x in self._first_uses if x.in_arena):
            changes[self._first_uses[buffer] + 1] += buffer.slot.max_bytes
            changes[self._last_uses[buffer] + 1] -= buffer.slot.max_bytes
        self._held = list(accumulate(changes))
        """For each call, the bytes of the arena that are live before it starts."""

    def runs(self) -> Iterator[list[int]]:
        """The numbers of calls that follow each other, with nothing else in between."""
        for block in _blocks(self.fusion.steps):
            for can_merge, steps in groupby(block, self._can_merge):
                if can_merge:
                    yield [self._numbers[step] for step in steps if isinstance(step, Call)]

    def _can_merge(self, step: Call | HostStep) -> bool:
        """A call cannot if it writes a state in place while any step reads the old value.

        The old and the new value are two buffers in one memory, so a merge would miss the conflict.
        """
        is_plain = isinstance(step, Call) and type(step.group) is Group
        return is_plain and not any(buffer.extends in self._users for buffer in step.writes)

    def calls(self, merge: Merge) -> Sequence[Call]:
        return self.fusion.calls[merge.first : merge.first + merge.length]

    def outside(self, merge: Merge) -> set[Buffer]:
        """The buffers of these calls that anything else uses."""
        calls = self.calls(merge)
        buffers = (x for call in calls for x in call.buffers)
        return {x for x in buffers if not x.in_arena or self._other_users(x, calls)}

    def merged(self, merge: Merge) -> Call | None:
        return self._replacements(merge, {}).get(self.calls(merge)[0])

    def _other_users(self, buffer: Buffer, calls: Sequence[Call]) -> list[Call | HostStep]:
        return [step for step in self._users[buffer] if step not in calls]

    def _replacements(self, merge: Merge, changed: Mapping[Call, Call]) -> dict[Call, Call]:
        """One call in place of the merge's first, and any later calls that change with it.

        `changed` maps each call that an earlier merge rewrote to its new form.
        """
        own = self.calls(merge)
        calls = tuple(changed.get(x, x) for x in own)
        if merge.kind == "chain":
            chain = chain_calls(calls, self.outside(merge))
            return {own[0]: chain} if chain else {}
        link = own[0].writes[0]
        others = self._other_users(link, own)
        users = [x for x in others if isinstance(x, Call) and self._can_merge(x)]
        current = tuple(changed.get(x, x) for x in users)
        folded = self._fold_norm(calls, current if link.in_arena and users == others else None)
        return {x: folded[now] for x in (own[0], *users) if (now := changed.get(x, x)) in folded}

    def live_bytes(self, call: Call, first: int, length: int = 1) -> int:
        """About how much of the arena is live while `call` runs in place of `length` calls."""
        new = {x for x in call.writes if x.in_arena and self._first_uses.get(x, first) >= first}
        in_place = {a for a, b in call.overwrites if self._last_uses[b] < first + length}
        return self._held[first] + sum(x.slot.max_bytes for x in new - in_place)

    def apply(self, merges: Sequence[Merge]) -> Fusion:
        """`merges` are in order, and share no call."""
        new: dict[Call, Call] = {}
        gone: set[Call | HostStep] = set()
        for merge in merges:
            if replacements := self._replacements(merge, new):
                new |= replacements
                gone.update(self.calls(merge)[1:])

        def rebuilt(block: StepList) -> StepList:
            return [
                replace(x, blocks=tuple(map(rebuilt, x.blocks)))
                if isinstance(x, HostStep)
                else new.get(x, x)
                for x in block
                if x not in gone
            ]

        return replace(self.fusion, steps=rebuilt(self.fusion.steps))


def _blocks(steps: StepList) -> Iterator[StepList]:
    yield steps
    for step in steps:
        if isinstance(step, HostStep):
            yield from (inner for block in step.blocks for inner in _blocks(block))
