"""The exceptions that end a command with a message instead of a traceback."""


class UserError(Exception):
    """Something the user can fix. The message names the file or key, and the fix."""


class Stopped(KeyboardInterrupt):
    """Training was stopped by a signal, after saving a checkpoint."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number
