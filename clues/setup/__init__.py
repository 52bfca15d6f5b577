"""Setting clues up: a first configuration, the checks of `doctor`, and heartbeats."""
