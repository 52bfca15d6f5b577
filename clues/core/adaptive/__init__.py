"""`mode = adaptive`: keep warm the nodes that the next jobs are likely to need."""

from clues.core.adaptive.policy import Adaptive

__all__ = ["Adaptive"]
