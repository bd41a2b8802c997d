"""How the time and memory of a cold build grow when a graph has ten times the layers."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.measure import alternate, fp16_build, medians
from benchmarks.options import argument_parser
from benchmarks.tables import print_table

TOKENS, WIDTH, NODES_PER_LAYER = 16, 32, 10


def deep_network(node_count: int) -> onnx.ModelProto:
    """Residual layers of normalisation and a gated projection, each with weights of its own."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[TensorProto] = []
    layers = node_count // NODES_PER_LAYER

    def weight(*shape: int, scale: float) -> str:
        values = np.asarray(scale * random.standard_normal(shape), np.float32)
        weights.append(numpy_helper.from_array(values, f"weight{len(weights)}"))
        return str(weights[-1].name)

    def node(operator: str, *inputs: str) -> str:
        name = f"{operator}{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], name))
        return name

    def linear(x: str, gain: float) -> str:
        product = node("MatMul", x, weight(WIDTH, WIDTH, scale=gain * WIDTH**-0.5))
        return node("Add", product, weight(WIDTH, scale=gain / 10))

    hidden = "x"
    for _ in range(layers):
        projected = linear(node("LayerNormalization", hidden, weight(WIDTH, scale=1)), gain=1)
        gated = node("Mul", projected, node("Sigmoid", projected))
        update = node("Mul", node("Tanh", linear(gated, gain=1)), weight(WIDTH, scale=layers**-0.5))
        hidden = node("Add", hidden, update)

    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [TOKENS, WIDTH])
        for name in ("x", hidden)
    )
    graph = helper.make_graph(nodes, "deep", [x], [y], weights)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])


def _save(node_count: int, path: Path) -> None:
    onnx.save(deep_network(node_count), path)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--nodes", type=int, default=50_000, help="of the larger graph")
    arguments = parser.parse_args()
    counts = (arguments.nodes, arguments.nodes // 10)
    with tempfile.TemporaryDirectory() as folder:
        builds = []
        for count in counts:
            path = Path(folder, f"{count}.onnx")
            # Apart, because Linux counts this process's peak memory into its children's.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(_save, count, path).result()
            builds.append(fp16_build(path, arguments.target, Path(folder, "out"), "--no-cache"))
        pairs = alternate(builds[0], builds[1], arguments.rounds)
    figures = {
        "wall, s": medians(pairs, lambda usage: usage.wall_seconds),
        "CPU, s": medians(pairs, lambda usage: usage.cpu_seconds),
        "peak memory, MB": medians(pairs, lambda usage: usage.peak_bytes / 1e6),
    }
    print(f"{arguments.target}, fp16. Medians of {arguments.rounds} alternating rounds.")
    print_table(
        ("cold build", *(f"{count:,} nodes" for count in counts), "ratio"),
        [[name, *(f"{value:.1f}" for value in values)] for name, values in figures.items()],
    )


if __name__ == "__main__":
    main()
