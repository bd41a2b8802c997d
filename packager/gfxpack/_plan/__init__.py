"""Launch order, streams, and buffer offsets in one arena. Knows tasks and bytes, not the IR."""

from gfxpack._plan.model import ALIGNMENT, Plan, Record, Run, Step, Task, Wait
from gfxpack._plan.planner import plan

__all__ = ["ALIGNMENT", "Plan", "Record", "Run", "Step", "Task", "Wait", "plan"]
