"""The error that commands show without a traceback."""


class InputError(ValueError):
    """Something that the user gave, and can fix. The message names the cause and the fix."""
