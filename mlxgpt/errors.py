"""The failure and the warning that users are expected to meet."""


class MlxgptError(Exception):
    """Something that the user can put right. The message gives the cause, then the remedy."""


class MlxgptWarning(UserWarning):
    """What a command prints after `Warning:`."""
