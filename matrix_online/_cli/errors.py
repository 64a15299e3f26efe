"""The one error that the command line reports."""


class UsageError(Exception):
    """Bad input. The message is one line: the cause, and the way out."""
