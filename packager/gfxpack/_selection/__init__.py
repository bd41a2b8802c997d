"""Choosing a configuration for each group, by measurement or by model, and building it."""

from gfxpack._selection.choice import build_kernels
from gfxpack._selection.kernel import BuiltKernel
from gfxpack._selection.problem import problem_key
from gfxpack._selection.trials import build_problems

__all__ = ["BuiltKernel", "build_kernels", "build_problems", "problem_key"]
