"""Holds each target of a bundle against a reference run of its model."""

from gfxpack._verify.results import TargetResult
from gfxpack._verify.verification import Verification, verifications

__all__ = ["TargetResult", "Verification", "verifications"]
