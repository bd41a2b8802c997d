"""Runs the `gfxpack` command in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from gfxpack._cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def gfxpack(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())


def succeed(*arguments):
    """Return what a command prints, after checking that it worked and warned of nothing."""
    outcome = gfxpack(*arguments)
    assert (outcome.status, outcome.err) == (0, ""), outcome.out + outcome.err
    return outcome.out
