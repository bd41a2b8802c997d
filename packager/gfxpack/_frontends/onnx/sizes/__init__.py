"""Sizes during an import: those known at build time, and those read or checked during a run."""
