"""A power manager for on-premise clusters."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path

__version__ = "1.0.0"


def share_dir() -> Path:
    """The folder of `plugins`, `conf` and `bin`: inside an installed package, else beside it."""
    from pathlib import Path  # slow to import, for the programs that run for every job

    package = Path(__file__).resolve().parent
    return package / "share" if (package / "share").is_dir() else package.parent
