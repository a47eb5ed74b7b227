"""The failure and the warning that users are expected to meet."""


class MlxgptError(Exception):
    """Something that the user can put right. The message gives the cause, then the remedy."""


class Unanswerable(MlxgptError):
    """A refusal that the explorer's page words in its own language, by `code` and `values`."""

    def __init__(self, code: str, reason: str, **values: object) -> None:
        super().__init__(reason)
        self.code, self.values = code, values


class MlxgptWarning(UserWarning):
    """What a command prints after `Warning:`."""
