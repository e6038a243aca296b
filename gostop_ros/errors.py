"""The error that users are meant to read."""


class GostopError(Exception):
    """Bad input or a bad set-up. The message is one line that names the cause."""


def one_line(error: GostopError | OSError) -> str:
    """What to tell the user."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split())
