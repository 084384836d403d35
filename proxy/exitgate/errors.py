"""The error that every command reports without a traceback."""


class ExitgateError(Exception):
    """Something that the user can fix. The message names the cause and the remedy."""
