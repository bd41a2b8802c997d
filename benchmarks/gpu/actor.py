"""An object in a process of its own, so that its crash or hang costs only its own results."""

import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


class ActorError(Exception):
    pass


class Actor:
    def __init__(self, make: Callable[..., object], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, make, arguments))
        self._process.start()
        theirs.close()

    def call(self, method: str, *arguments: object, timeout: float) -> Any:
        try:
            self._connection.send((method, arguments))
            if not self._connection.poll(timeout):
                self._process.kill()
                raise ActorError(f"{method} took more than {timeout:.0f} s")
            succeeded, result = self._connection.recv()
        except (EOFError, OSError):
            raise ActorError(f"its process died in {method}") from None
        if not succeeded:
            raise ActorError(result)
        return result

    def close(self) -> None:
        self._connection.close()
        self._process.join(5)
        self._process.kill()


def _serve(connection: Connection, make: Callable[..., object], arguments: tuple[Any]) -> None:
    served = make(*arguments)
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((True, getattr(served, method)(*arguments)))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            connection.send((False, f"{method}: {error}".splitlines()[0]))
