"""Orders every node on, through whichever engine can be had, and waits until that is done."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Optional

from clues.base.durations import format_duration
from clues.base.errors import CluesError
from clues.base.nodelist import expand
from clues.client import Refused, connect
from clues.config import ConfigError, load, load_for_client
from clues.core.status.hand_back import Obstacle
from clues.daemon.calls import BAD_CALL
from clues.daemon.state_folder import FolderLocked, lock_holder
from clues.model.settings import Mode
from clues.setup.way_out.links import CalledEngine, EngineLink
from clues.setup.way_out.reservations import delete_forgotten
from clues.setup.way_out.stand_in import StandIn

_ANSWER_TIME = 10.0  # seconds, after which a daemon is taken to be hung
_WATCHDOG_TIME = 90.0  # in which systemd kills a hung daemon and starts another
_START_TIME = 5.0  # for which a daemon that is only starting may hold the lock and not answer
_PAUSE = 0.25
_ENDED_BY_ENABLE = ("excluded", "quarantined", "maintenance_failed")
_NOT_SAVED = Obstacle(
    "not_saved",
    "the mode could not be saved, so a daemon that starts later would switch nodes off again",
    "make room in the state folder and run this again, or `systemctl disable --now clues`",
)

Json = dict[str, Any]


class WayOut:
    """`say` is given sentences for the admin. With no `timeout`, it waits while nodes come back."""

    def __init__(
        self, config_file: Path, force: bool, timeout: Optional[float], say: Callable[[str], object]
    ) -> None:
        self._config_file, self._force, self._say_aloud = config_file, force, say
        self._for_client = load_for_client(config_file)
        self._timeout, self._began = timeout, time.monotonic()
        self._engine: Optional[EngineLink] = None
        self._stand_in: Optional[StandIn] = None
        self._past_dry_run = self._saved = False
        self._said: set[str] = set()
        self._enabled: set[str] = set()

    def close(self) -> None:
        if self._stand_in:
            self._stand_in.close()
        self._engine = self._stand_in = None

    def run(self, show: Callable[[Json], object]) -> Json:
        """Returns the last progress, in which `waiting` is empty unless the time ran out."""
        most, risen_at = 0, time.monotonic()
        while True:
            asked_at = time.monotonic()
            progress = self._progress()
            took = time.monotonic() - asked_at
            show(progress)
            if progress["in_service"] > most:
                most, risen_at = progress["in_service"], time.monotonic()
            if not progress["waiting"] or self._is_overdue(risen_at, progress["patience"]):
                break
            time.sleep(min(2, max(_PAUSE, 10 * took)))  # a look at a large cluster has its cost
        if self._force:
            _leave_asleep(progress)
        more = [] if progress["waiting"] else list(delete_forgotten(self._config_file))
        if not self._saved:
            more.append(_NOT_SAVED)
        progress["left"] += ({"nodes": "", **each._asdict()} for each in more)
        return progress

    def _is_overdue(self, since: float, patience: float) -> bool:
        if self._timeout is None:
            return time.monotonic() > since + patience
        return time.monotonic() > self._began + self._timeout

    def _say(self, sentence: str) -> None:
        if sentence not in self._said:
            self._said.add(sentence)
            self._say_aloud(sentence)

    def _progress(self) -> Json:
        """The daemon may die or hang at any moment, and then another engine goes on."""
        lost_at = time.monotonic()
        while True:
            try:
                progress = self._look()
                break
            except _Unanswered as silence:
                if self._is_overdue(lost_at, _WATCHDOG_TIME):
                    raise CluesError(f"{silence}, and run this again") from None
                if time.monotonic() > lost_at + _START_TIME:
                    wait = format_duration(self._timeout or _WATCHDOG_TIME)
                    self._say(f"Waiting up to {wait}, since {silence}.")
                self._engine = None
                time.sleep(_PAUSE)
        if progress["mode"] != Mode.ALL_ON.value:
            raise CluesError(f"someone has changed the mode to {progress['mode']} meanwhile")
        if progress["doubt"]:
            self._say(f"Warning: {progress['doubt']}.")
        return progress

    def _look(self) -> Json:
        try:
            engine = self._engine = self._engine or self._find_engine()
            progress = engine.progress()
            if progress["dry_run"] and progress["asleep"]:
                engine = self._engine = self._leave_dry_run(progress["asleep"])
                progress = engine.progress()
            if self._force and self._overrule(engine, progress["left"]):
                progress = engine.progress()
        except CluesError as error:
            if self._stand_in or not self._engine or not _is_silence(error):
                raise
            raise _Unanswered(f"the daemon has failed a call ({error}). Stop it") from None
        return progress

    def _find_engine(self) -> EngineLink:
        answer_time = min(_ANSWER_TIME, self._timeout or _ANSWER_TIME)
        daemon = CalledEngine(connect(self._for_client, timeout=answer_time))
        try:
            self._saved = daemon.set_mode(Mode.ALL_ON)
        except CluesError as error:
            if not _is_silence(error):
                raise
            return self._take_over(error)
        return daemon

    def _take_over(self, silence: CluesError) -> EngineLink:
        try:
            self._stand_in = StandIn(load(self._config_file), self._say, self._past_dry_run)
            engine = self._stand_in.take_over()
        except FolderLocked:
            self.close()
            raise self._hung() from None
        except CluesError as error:
            kind = ConfigError if isinstance(error, ConfigError) else CluesError
            raise kind(f"{silence}\nthis command cannot stand in for it: {error}") from None
        self._saved = self._stand_in.saved
        self._say("No daemon answers, so this command does its work until the nodes are back.")
        return engine

    def _hung(self) -> _Unanswered:
        state_dir = self._for_client.server.state_dir
        pid = lock_holder(state_dir)
        holder, kill = (f"process {pid}", f" or `kill -9 {pid}`") if pid else ("a daemon", "")
        text = f"{holder} has locked {state_dir}, but does not answer"
        return _Unanswered(f"{text}. End it with `systemctl stop clues`{kill}")

    def _leave_dry_run(self, asleep: str) -> EngineLink:
        self._say(
            f"dry_run is on, but clues has put {asleep} to sleep, so this command does switch."
        )
        self._past_dry_run, self._engine = True, None
        if self._stand_in:
            self.close()
            return self._find_engine()
        self._stand_in = StandIn(load(self._config_file), self._say, live=True)
        return self._stand_in.work_beside()

    def _overrule(self, engine: EngineLink, left: list[Json]) -> bool:
        """Returns whether there was anything to overrule."""
        disabled = [row for row in left if row["code"] in _ENDED_BY_ENABLE]
        # A node that is quarantined again has had its chance.
        names = [name for row in disabled for name in expand(row["nodes"])]
        names = [name for name in names if name not in self._enabled]
        if names:
            engine.enable(names)
            self._enabled.update(names)
            for row in disabled:
                self._say(f"Enabled {row['nodes']}, which was {row['reason']}.")
        if shed := next((row for row in left if row["code"] == "shed"), None):
            engine.end_sheds()
            self._say(f"Ended every shed that was ordered, since {shed['reason']}.")
        if in_doubt := any(row["code"] == "wishes_lost" for row in left):
            engine.set_mode(Mode.RUNNING)  # as a plain `clues resume`, this ends the doubt
            engine.set_mode(Mode.ALL_ON)
        return bool(names or shed or in_doubt)


class _Unanswered(Exception):
    """A daemon seems to be running, but does not answer. The text says how to end it."""


def _leave_asleep(progress: Json) -> None:
    """A node under repair may be unfit to boot, so even --force does not switch it on."""
    asleep = [row for row in progress["left"] if row["code"] == "drained_asleep"]
    progress["left"] = [row for row in progress["left"] if row not in asleep]
    remedy = "switch it on before you resume it in its manager"
    progress["drained"] += ({**row, "remedy": remedy} for row in asleep)


def _is_silence(error: CluesError) -> bool:
    """A daemon whose engine is stuck or stopping answers with the general fault."""
    return not isinstance(error, Refused) or error.code == BAD_CALL
