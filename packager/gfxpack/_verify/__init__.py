"""Holds each target of a bundle against a reference run of its model."""

from gfxpack._verify.verification import TargetResult, Verification, verifications

__all__ = ["TargetResult", "Verification", "verifications"]
