"""A power manager for on-premise clusters."""

__version__ = "1.0.0"
