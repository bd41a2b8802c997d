"""The errors that the compiler reports to its users."""


class Error(Exception):
    """A failure whose message says what went wrong, where, and what to do about it."""


class UsageError(Error):
    """An option or argument that is wrong whatever the model holds."""
