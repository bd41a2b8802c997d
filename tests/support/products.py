"""The operands of one small contraction, for the passes that edit weights."""

from support.graphs import f32, weights

X = f32[1, 5, 16]
W, OTHER_W = (weights(1, 8, 16, seed=seed) for seed in (0, 1))
BIAS, SCALE = (weights(1, 1, 8, seed=seed) for seed in (2, 3))


def array(constant):
    return constant.op.array
