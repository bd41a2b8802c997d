"""A reader that follows docs/format.md, and shares no code with the writer or the runtime."""

import functools
import hashlib
import math

import msgpack
import numpy as np
import zstandard


def read_bundle(path):
    """Returns the manifest and the bytes of each buffer."""
    data = path.read_bytes()
    objects = msgpack.Unpacker()
    objects.feed(data)
    assert data[:8].hex(" ") == "a7 67 66 78 70 61 63 6b"
    assert (objects.unpack(), objects.unpack()) == ("gfxpack", 1)
    seal = objects.unpack()
    start, position = objects.tell(), objects.tell() + seal["manifest_bytes"]
    assert hashlib.sha256(data[start:position]).digest() == seal["manifest_sha256"]
    manifest = objects.unpack()
    assert manifest["features"] == []

    blobs = []
    for blob in manifest["blobs"]:
        head = b"\xc6" + blob["stored_bytes"].to_bytes(4, "big")
        while (position + len(head)) % manifest["alignment"]:
            head = b"\xc0" + head
        assert data.startswith(head, position)
        position += len(head) + blob["stored_bytes"]
        stored = data[position - blob["stored_bytes"] : position]
        assert hashlib.sha256(stored).digest() == blob["sha256"]
        blobs.append({"zstd": zstandard.decompress, "none": bytes}[blob["codec"]](stored))
        assert len(blobs[-1]) == blob["bytes"]
    assert position == len(data)
    return manifest, [b"".join(blobs[index] for index in buffer) for buffer in manifest["buffers"]]


def value_of(size, dimensions):
    if isinstance(size, int):
        return size
    if size[0] == "dim":
        return dimensions[size[1]]
    operation = {
        "+": lambda a, b: a + b,
        "*": lambda a, b: a * b,
        "//": lambda a, b: b and a // b,
        "%": lambda a, b: b and a % b,
        "min": min,
        "max": max,
    }[size[0]]
    return functools.reduce(operation, (value_of(operand, dimensions) for operand in size[1:]))


def run(path, target, inputs, launch):
    """Runs the first entry point in host memory, or returns the message of its failure.

    `launch(symbol, code, threads, arguments)` stands in for the device.
    """
    manifest, buffers = read_bundle(path)
    entry = manifest["entries"][0]
    dimensions = [dimension["low"] for dimension in entry["dimensions"]]
    for tensor in entry["inputs"]:
        for size, actual in zip(tensor["shape"], inputs[tensor["name"]].shape, strict=True):
            if isinstance(size, list) and size[0] == "dim":
                dimensions[size[1]] = actual
    program = next(
        program
        for program in entry["programs"]
        if program["target"] == target
        and all(g["low"] <= dimensions[g["dimension"]] <= g["high"] for g in program["guards"])
    )

    block = np.array([0, *dimensions], "<i4")
    outputs = {
        tensor["name"]: np.empty(
            [value_of(size, dimensions) for size in tensor["shape"]], tensor["dtype"]
        )
        for tensor in entry["outputs"]
    }
    spaces = {
        "input": [inputs[tensor["name"]] for tensor in entry["inputs"]],
        "output": list(outputs.values()),
        "constant": [np.frombuffer(buffers[index], np.uint8) for index in program["constants"]],
        "arena": [np.empty(program["arena_bytes"], np.uint8)],
        "block": [block],
    }

    def memory(pointer):
        space, index, offset = pointer
        return spaces[space][index].reshape(-1).view(np.uint8)[offset:]

    for step in program["steps"]:
        if step["step"] == "copy":
            count = value_of(step["bytes"], dimensions)
            memory(step["destination"])[:count] = memory(step["source"])[:count]
        elif step["step"] == "launch":
            kernel = program["kernels"][step["kernel"]]
            if blocks := math.prod(value_of(size, dimensions) for size in step["grid"]):
                arguments = [memory(pointer) for pointer in step["arguments"]]
                launch(
                    kernel["symbol"], buffers[kernel["code"]], blocks * kernel["threads"], arguments
                )
    return program["errors"][block[0] - 1] if block[0] else outputs
