"""Small networks with the structure of real ones."""

from gfxpack.ir import index as ix
from gfxpack.ir import ops
from gfxpack.ir.tensor import apply
from support.graphs import f32, graph, layer_norm, relu, softmax, weights


def conv(x, filters, size, stride=1, groups=1, seed=0):
    """A convolution with batch norm."""
    taps = weights(filters, x.shape[1] // groups, size, size, seed=seed)
    y = ops.conv(x, taps, [stride] * 2, [1, 1], [(size // 2, size // 2)] * 2, groups)
    return y * (weights(filters, 1, 1, seed=seed) + 2) + weights(filters, 1, 1, seed=seed + 1)


def dense(x, columns, seed=0):
    matrix = weights(columns, x.shape[-1], seed=seed).transpose((1, 0))
    return ops.matmul(x, matrix) + weights(columns, seed=seed)


def residual_network(x):
    x = relu(conv(x, 16, 7, stride=2))
    x = ops.windows(x, (3, 3), (2, 2), (1, 1), [(1, 1)] * 2, float("-inf")).max((4, 5))
    x = relu(conv(relu(conv(x, 8, 1)), 16, 3) + x)
    return dense(x.sum((2, 3)) / 25, 10)


def inverted_bottleneck(x):
    wide = relu(conv(x, 48, 1))
    return conv(relu(conv(wide, 48, 3, groups=48)), 8, 1) + x


def encoder_layer(x, mask):
    length, width = x.shape

    def heads(seed):
        return dense(x, width, seed).reshape((length, 2, width // 2)).transpose((1, 0, 2))

    scores = ops.matmul(heads(1), heads(2).transpose((0, 2, 1))) / 32**0.5 + mask
    mixed = ops.matmul(softmax(scores), heads(3)).transpose((1, 0, 2)).reshape(x.shape)
    x = layer_norm(dense(mixed, width, 4) + x)
    hidden = dense(x, 2 * width, 5)
    return layer_norm(dense(hidden * (apply("erf", hidden * 0.7071) + 1) * 0.5, width, 6) + x)


def branches(x):
    joined = ops.concat([relu(conv(x, 8, 1)), relu(conv(x, 16, 3))], 1)
    return conv(joined, 8, 3, seed=1)


LENGTH = ix.symbol("length", 1, 70)
NETWORKS = {
    "residual": graph(residual_network, f32[2, 3, 20, 20]),
    "bottleneck": graph(inverted_bottleneck, f32[1, 8, 9, 9]),
    "encoder": graph(encoder_layer, f32[19, 64], f32[19]),
    "encoder of any length": graph(encoder_layer, f32[LENGTH, 64], f32[LENGTH]),
    "branches": graph(branches, f32[1, 8, 7, 7]),
}
