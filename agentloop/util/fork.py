"""What a forked child must do about the things that it inherits."""

import os
from collections.abc import Callable


def this_process() -> int:
    return os.getpid()


def on_fork(**steps: Callable[[], object]) -> None:
    """`os.register_at_fork`, on the systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**steps)


def abandon(inherited: object) -> None:
    """Keep an object alive past the end of the interpreter, so that nothing in it is closed.

    A child shares its parent's sockets and their epoll set. Closing one, as its finalizer would,
    leaves the parent deaf on that connection.
    """
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
