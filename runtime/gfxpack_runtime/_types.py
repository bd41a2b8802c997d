"""Short names for the types that signatures everywhere use."""

import os
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
StrPath = str | os.PathLike[str]
