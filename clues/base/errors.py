"""The one exception that clues raises on purpose."""


class CluesError(Exception):
    """A mistake or a fault whose message can be shown to the user as it is."""


class InputError(CluesError, ValueError):
    """Text or a setting that is malformed or past a limit."""
