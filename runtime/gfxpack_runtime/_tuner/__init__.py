"""Times a tuning bundle's candidates on a device, and keeps the results in a record."""

from gfxpack_runtime._tuner.campaign import Outcome, tune

__all__ = ["Outcome", "tune"]
