"""Products whose results an epilogue discards for a whole group, such as a spare tile of tokens."""

from __future__ import annotations

from gfxpack._codegen.body import Body
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir.graph import ancestors
from gfxpack._ir.index import Size
from gfxpack._ir.primitives import Map
from gfxpack._ir.tensor import Tensor


def needed_steps(body: Body, g: Size, steps: Size) -> Size:
    """`steps`, or 0 if no store would see the product of group `g`."""
    condition = use_condition(body.group)
    if condition is None:
        return steps
    code, (is_needed,) = body.code, body.values(condition, (g, 0, 0))
    count = code.select(is_needed, code.lower(steps, dtypes.u32), code.literal(0, dtypes.u32))
    return code.bind(code.call("uniform", count), steps + 1, uniform=True)


def use_condition(group: Group) -> Tensor | None:
    """That of a `where(condition[g], product, ...)` through which every use of the product goes."""
    node, stored = group.anchor, {store.value for store in group.stores}
    while node is not None and node not in stored:
        user, *others = (x for x in group.nodes if node in x.inputs)
        if others or not isinstance(user.op, Map):
            return None
        if user.op.function == "select" and node not in user.inputs[::2]:
            condition = user.inputs[0]
            is_per_group = not (condition.mapping.reads(1) or condition.mapping.reads(2))
            return condition if is_per_group and node not in ancestors([condition]) else None
        node = user
    return None
