"""The SQLite database in the state folder: the engine's state, history and users.

Each thread or process opens a `Database` of its own. Readers never hold up the writer.
"""

from clues.store.database import Database, DiskError, StoreError
from clues.store.recorder import Recorder
from clues.store.state import load_state
from clues.store.users import Role, User, Users

__all__ = ["Database", "DiskError", "Recorder", "Role", "StoreError", "User", "Users", "load_state"]
