"""Switching nodes on and off, and reading their power back."""

from clues.power.driver import Driver, PowerError

__all__ = ["Driver", "PowerError"]
