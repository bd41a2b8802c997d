"""Task graphs for the planner's tests: seeded random ones, and shapes that are hard at scale."""

from random import Random

from gfxpack._plan import Task


class TaskGraph:
    """Builds tasks in a valid order. Buffer 0 is an input, outside the arena."""

    def __init__(self):
        self.tasks = []
        self.sizes = {}
        self._buffers = 0

    def buffer(self, size=None):
        self._buffers += 1
        if size is not None:
            self.sizes[self._buffers] = size
        return self._buffers

    def add(self, reads, size=None, *, into=None, in_place=False, seconds=1e-5, utilisation=1.0):
        """Add a task and return the buffer that it writes: an output if it has no size."""
        written = self.buffer(size) if into is None else into
        overwrites = tuple((written, read) for read in reads) if in_place else ()
        self.tasks.append(Task(tuple(reads), (written,), overwrites, seconds, utilisation))
        return written


def random_graph(seed, count, reach=6):
    """Mostly local edges, with some long skips, concats, second outputs and in-place updates."""
    random = Random(seed)
    graph = TaskGraph()
    palette = [random.randint(1, 400) * 1000 for _ in range(6)] + [0, 4]
    values = [0]

    def operands():
        near = values if random.random() < 0.1 else values[-reach:]
        return [values[-1] if random.random() < 0.5 else random.choice(near)] + [
            random.choice(near) for _ in range(random.choice([0, 0, 1, 2]))
        ]

    while len(graph.tasks) < count:
        cost = {"seconds": random.uniform(1e-6, 1e-4), "utilisation": random.random()}
        size = random.choice(palette) if random.random() < 0.95 else None
        kind, reads = random.random(), operands()
        if kind < 0.1:
            written = [graph.buffer(size)]
            for _ in range(random.randint(2, 4)):
                graph.add(operands(), into=written[0], in_place=random.random() < 0.3, **cost)
        elif kind < 0.2:
            written = [graph.buffer(graph.sizes.get(reads[0])), graph.buffer(size)]
            overwrites = tuple((buffer, reads[0]) for buffer in written)
            graph.tasks.append(Task(tuple(reads), tuple(written), overwrites, **cost))
        elif kind < 0.45:
            written = [graph.add(reads, graph.sizes.get(reads[0], size), in_place=True, **cost)]
        else:
            written = [graph.add(reads, size, **cost)]
        values += written
    return graph


def transformer(count):
    graph = TaskGraph()
    mask, hidden = graph.add([0], 512), graph.add([0], 98304)
    while len(graph.tasks) < count:
        attended = graph.add([graph.add([hidden], 3 * 98304), mask], 98304)
        hidden = graph.add([graph.add([attended, hidden], 98304)], 98304, in_place=True)
        mixed = graph.add([graph.add([hidden], 4 * 98304), hidden], 98304)
        hidden = graph.add([mixed], 98304, in_place=True)
    graph.add([hidden])
    return graph


def nested_skips(count):
    """An encoder and a decoder: half of all buffers are live at once."""
    graph = TaskGraph()
    skips = [0]
    for index in range(count // 2):
        skips.append(graph.add([skips[-1]], 256 * (1 + index % 7)))
    value = skips[-1]
    for skip in reversed(skips):
        value = graph.add([value, skip], 1024)
    return graph


def wide_concat(count):
    """Half of the tasks write one buffer, and the other half read it."""
    graph = TaskGraph()
    joined = graph.buffer(1 << 20)
    for _ in range(count // 2):
        graph.add([0], into=joined, utilisation=0.1)
    for _ in range(count // 2):
        graph.add([joined], utilisation=0.1)
    return graph
