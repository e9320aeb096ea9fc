"""The one exception that a user's mistake raises."""


class UserError(Exception):
    """Something the user can fix. The message names the file or key, and the fix."""
