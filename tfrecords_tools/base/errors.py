"""The error that a user can put right."""


class UserError(Exception):
    """Bad input or flags. The binaries print its message, without a traceback."""
