"""Choosing which neighbouring calls become one, by the cost model."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence

from gfxpack._autotune.choice import rank_implementations
from gfxpack._autotune.keys import problem_key
from gfxpack._autotune.source_cache import cached_seconds
from gfxpack._fusion import Group
from gfxpack._fusion.chain import Chain
from gfxpack._kernels import rank
from gfxpack._lowering.merging import LONGEST_MERGE, Merge, Merger, merge_kinds
from gfxpack._targets import Target
from gfxpack._toolchain import Cache

# The time that a merge adds to its slowest call counts this many times, for the model's error.
_MARGIN = 1.1
_MOST_ARENA_GROWTH = 1.05  # A merged call holds all its inputs and results at once.


def choose_merges(
    merger: Merger,
    keys: Sequence[str],
    target: Target,
    measured: Container[str] = (),
    cache: Cache | None = None,
) -> tuple[Merge, ...]:
    """The set of merges that saves the most time. `keys` has the problem key of each call.

    Calls that were `measured` apart, and not merged, stay apart: the model must not undo tuning.
    """
    savings = _Savings(merger, keys, target, measured, cache)
    chosen: list[Merge] = []
    for run in merger.runs():
        # For the first `n` calls of the run, the greatest saving and the merges that give it.
        best: list[tuple[float, tuple[Merge, ...]]] = [(0.0, ())]
        for end in range(1, len(run) + 1):
            options = [best[-1]]
            for start in range(max(end - LONGEST_MERGE, 0), end - 1):
                merges = (Merge(kind, run[start], end - start) for kind in merge_kinds(target))
                saved, earlier = best[start]
                options += [(saved + savings.of(x), (*earlier, x)) for x in merges]
            best.append(max(options, key=lambda option: option[0]))
        chosen += best[-1][1]
    return tuple(sorted(chosen, key=lambda merge: merge.first))


class _Savings:
    """The seconds that each merge would save. Equal layers are modelled once."""

    def __init__(
        self,
        merger: Merger,
        keys: Sequence[str],
        target: Target,
        measured: Container[str],
        cache: Cache | None,
    ) -> None:
        self.merger, self.keys, self.target, self.measured = merger, keys, target, measured
        self.cache = cache
        self._known: dict[tuple[object, ...], float] = {}
        self._savings: dict[tuple[object, ...], float] = {}
        apart = (merger.live_bytes(call, n) for n, call in enumerate(merger.fusion.calls))
        self._most_bytes = _MOST_ARENA_GROWTH * max(apart, default=0)

    def of(self, merge: Merge) -> float:
        buffers = [x for call in self.merger.calls(merge) for x in call.buffers]
        outside = self.merger.outside(merge)
        wiring = ((buffers.index(x), x in outside, x.values is None) for x in buffers)
        key = merge.kind, *self._keys(merge), *wiring
        if key not in self._savings:
            self._savings[key] = self._modelled(merge)
        return self._savings[key] if self._savings[key] > 0 and self._fits(merge) else 0

    def _fits(self, merge: Merge) -> bool:
        merged = self.merger.merged(merge)
        if merged is None:  # Equal calls may still differ in what else uses their results.
            return False
        return self.merger.live_bytes(merged, merge.first, merge.length) <= self._most_bytes

    def _keys(self, merge: Merge) -> Sequence[str]:
        return self.keys[merge.first : merge.first + merge.length]

    def _modelled(self, merge: Merge) -> float:
        merged = self.merger.merged(merge)
        if merged is None:
            return 0
        were_measured = all(key in self.measured for key in self._keys(merge))
        if were_measured and problem_key(merged.group) not in self.measured:
            return 0
        *others, slowest = sorted(self._seconds(x.group) for x in self.merger.calls(merge))
        return sum(others) - (self._seconds(merged.group) - slowest) * _MARGIN

    def _seconds(self, group: Group) -> float:
        """Infinite for a chain that does not fit the target."""

        def model() -> float:
            if not isinstance(group, Chain):
                return rank_implementations(group, self.target, 1)[0].best.seconds
            return min((x.seconds for x in rank(group, self.target, 1)), default=math.inf)

        if group.signature not in self._known:
            self._known[group.signature] = cached_seconds(group, self.target, self.cache, model)
        return self._known[group.signature]
