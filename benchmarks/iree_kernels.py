"""MLIR functions that IREE compiles to one kernel each."""

from collections.abc import Sequence

Shape = Sequence[int]


def matmul(m: int, n: int, k: int, operand: str, result: str) -> str:
    """[m, k] times [k, n]. Types are MLIR's, such as f16 or i8."""
    return _product("linalg.matmul", (m, k), (k, n), (m, n), operand, result)


def convolution(image: Shape, filters: Shape, stride: int, operand: str, result: str) -> str:
    """An unpadded convolution of [n, h, w, c] with [f, h, w, c]."""
    pixels = [(image[axis] - filters[axis]) // stride + 1 for axis in (1, 2)]
    steps = f"strides = dense<{stride}> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>"
    operation = f"linalg.conv_2d_nhwc_fhwc {{{steps}}}"
    return _product(operation, image, filters, (image[0], *pixels, filters[0]), operand, result)


def softmax(rows: int, width: int) -> str:
    kind = _tensor((rows, width), "f32")
    return f"""func.func @main(%x: {kind}) -> {kind} {{
        %empty = tensor.empty() : {kind}
        %y = linalg.softmax dimension(1) ins(%x: {kind}) outs(%empty: {kind}) -> {kind}
        return %y : {kind}
    }}"""


def _product(operation: str, a: Shape, b: Shape, c: Shape, operand: str, result: str) -> str:
    """Sums in 32 bits, and rounds the sums if the result is narrower."""
    wide, zero = ("i32", "0") if operand.startswith("i") else ("f32", "0.0")
    left, right, sums, out = map(_tensor, (a, b, c, c), (operand, operand, wide, result))
    ending = f"return %sums : {out}"
    if result != wide:
        ending = f"%rounded = arith.truncf %sums : {sums} to {out}\nreturn %rounded : {out}"
    return f"""func.func @main(%a: {left}, %b: {right}) -> {out} {{
        %zero = arith.constant {zero} : {wide}
        %empty = tensor.empty() : {sums}
        %zeros = linalg.fill ins(%zero: {wide}) outs(%empty: {sums}) -> {sums}
        %sums = {operation} ins(%a, %b: {left}, {right}) outs(%zeros: {sums}) -> {sums}
        {ending}
    }}"""


def _tensor(shape: Shape, element: str) -> str:
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"
