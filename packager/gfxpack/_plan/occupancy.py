"""Which addresses are taken during a span of time."""

from bisect import bisect_left, bisect_right


class Occupancy:
    """A segment tree over time whose nodes hold merged address ranges.

    Merging keeps a query cheap even when thousands of buffers are live at once. A set of
    ranges is a flat, sorted list: start, end, start, end.
    """

    def __init__(self, duration: int) -> None:
        self._leaves = 1 << duration.bit_length()
        self._throughout: dict[int, list[int]] = {}  # Taken for the whole of a node's span.
        self._sometime: dict[int, list[int]] = {}  # Taken at the node or anywhere below it.

    def take(self, first: int, last: int, size: int) -> int:
        """Take the lowest `size` bytes that are free from `first` to `last`; return the offset."""
        nodes = self._covering(first, last)
        taken = [self._sometime[node] for node in nodes if node in self._sometime]
        left, right = (self._leaves + first) >> 1, (self._leaves + last) >> 1
        while left:
            if left in self._throughout:
                taken.append(self._throughout[left])
            if right != left and right in self._throughout:
                taken.append(self._throughout[right])
            left, right = left >> 1, right >> 1

        offset = _lowest_gap(taken, size)
        for node in nodes:
            _add(self._throughout.setdefault(node, []), offset, offset + size)
            above = node
            while above and _add(self._sometime.setdefault(above, []), offset, offset + size):
                above >>= 1
        return offset

    def _covering(self, first: int, last: int) -> list[int]:
        nodes = []
        left, right = self._leaves + first, self._leaves + last + 1
        while left < right:
            if left & 1:
                nodes.append(left)
            if right & 1:
                nodes.append(right - 1)
            left, right = (left + 1) >> 1, right >> 1
        return nodes


def _lowest_gap(taken: list[list[int]], size: int) -> int:
    offset, moved = 0, True
    while moved:
        moved = False
        for ranges in taken:
            index = bisect_right(ranges, offset) & ~1
            while index < len(ranges) and ranges[index] < offset + size:
                offset, moved = ranges[index + 1], True
                index += 2
    return offset


def _add(ranges: list[int], start: int, end: int) -> bool:
    """Merge a range into the set; return whether that changed it."""
    low, high = bisect_left(ranges, start), bisect_right(ranges, end)
    edges = [] if low & 1 else [start]
    if not high & 1:
        edges.append(end)
    if ranges[low:high] == edges:
        return False
    ranges[low:high] = edges
    return True
