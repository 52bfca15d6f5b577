"""The daemon's state folder and writer, with the test in the engine's place."""

import queue
import time
from contextlib import ExitStack

from clues.client import ADMIN_TOKEN, HEARTBEAT_TOKEN
from clues.config import parse
from clues.daemon.log import Log
from clues.daemon.state_folder import StateFolder
from clues.daemon.writer import Writer
from clues.model.actions import Save


class Life:
    """One start. `records` and `values` are what the engine would be given."""

    def __init__(self, folder):
        self.lines, self._reports = [], queue.SimpleQueue()
        config = parse(
            f"[server]\nstate_dir = {folder}",
            f"{folder}-home/clues.conf",
        )
        with ExitStack() as undo:
            log = Log(self.lines.append)
            undo.callback(log.close)
            self.folder = StateFolder(str(folder), log)
            undo.callback(self.folder.close)
            self.writer = Writer(config, time.time, log, self.folder)
            self.folder.token(ADMIN_TOKEN, "admin", renew=True)
            self.folder.token(HEARTBEAT_TOKEN, "heartbeat", renew=False)
            self.folder.publish("http://127.0.0.1:1")
            self.records, self.values = self.writer.take_state()
            self.writer.start(lambda *report: self._reports.put(report))
            undo.callback(self.writer.close, 60)
            self._undo = undo.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._undo.close()

    def add(self, *entries):
        """Returns the error that the admin would be told, if any."""
        self.writer.add(entries, time.time())
        while (report := self._reports.get(timeout=60))[0] < self.writer.added:
            pass
        return report[1]

    def save(self, *records, **values):
        return self.add(Save(records, values))
