"""The error that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class GostopError(Exception):
    """Bad input or a bad set-up. The message is one line that names the cause."""


def one_line(error: GostopError | OSError) -> str:
    """Return an error as one line for the user."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split())


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into an error that names the optional dependencies to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f"run `pip install '.[{extra}]'` in gostop's source folder"
        raise GostopError(f"{purpose} needs {error.name}: {remedy}") from None
