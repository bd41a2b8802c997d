"""Small models, each aimed at a kind of mistake, with ONNX Runtime as their oracle.

The sizes `n` and `m` are symbolic, and every case runs at several values of them.
"""

from support.operator_cases.control import CONTROL
from support.operator_cases.data_sizes import DATA_SIZES
from support.operator_cases.images import IMAGES
from support.operator_cases.microsoft import MICROSOFT
from support.operator_cases.numbers import NUMBERS
from support.operator_cases.shapes import SHAPES
from support.operator_cases.structure import STRUCTURE

CASES = SHAPES | NUMBERS | IMAGES | DATA_SIZES | CONTROL | MICROSOFT | STRUCTURE
