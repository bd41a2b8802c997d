import numpy as np
import pytest

from gfxpack._ir.interpreter import interpret
from support.graphs import sample
from support.random_primitives import random_graph


@pytest.mark.parametrize("number", range(4))
def test_a_random_graph_is_right_at_every_size(executor, number):
    subject = random_graph(sum(executor.target.name.encode()) * 4 + number)
    executor.build(subject)
    for m, n in ((9, 40), (0, 1), (1, 7)):
        inputs = sample(subject, m=m, n=n)
        actual = executor.run(inputs)
        for name, expected in interpret(subject, inputs).items():
            np.testing.assert_allclose(actual[name], expected, 1e-4, 1e-4, strict=True)
