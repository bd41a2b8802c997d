from itertools import count
from random import Random

import pytest

from gfxpack._plan.occupancy import Occupancy


@pytest.mark.parametrize("seed", range(20))
def test_the_lowest_free_offset_is_that_of_a_plain_grid(seed):
    random = Random(seed)
    duration = random.randint(1, 40)
    occupancy, grid = Occupancy(duration), set()

    def cells(first, last, offset, size):
        return {(time, offset + byte) for time in range(first, last + 1) for byte in range(size)}

    for _ in range(30):
        first, last = sorted(random.choices(range(duration), k=2))
        size = random.randint(1, 4)
        lowest = next(at for at in count() if grid.isdisjoint(cells(first, last, at, size)))
        assert occupancy.take(first, last, size) == lowest
        grid |= cells(first, last, lowest, size)
