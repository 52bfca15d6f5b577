"""Keeps a rollout going until it ends: through Ctrl-C, failures and a daemon that is away."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Optional

from clues.base.errors import CluesError
from clues.base.nodelist import fold
from clues.base.text import counted
from clues.maintain.rollout import Rollout

_TICK = 0.4  # seconds
_IN_TOUCH = 15.0
_LONGEST_OUTAGE = 600.0  # of the daemon, while no command is running
# The first interruption lets running commands end, the second asks them to, and the third kills.
_FOR_COMMANDS = {2: signal.SIGTERM, 3: signal.SIGKILL}


class RolloutDriver:
    def __init__(self, rollout: Rollout, most_failures: int, say: Callable[[str], None]) -> None:
        self._rollout, self._most_failures, self._say = rollout, most_failures, say
        self.interruptions = self._heeded = 0
        self._away_since: Optional[float] = None

    def run(self) -> None:
        rollout = self._rollout
        with self._counting_interruptions(), self._keeping_in_touch():
            while True:
                self._heed_interruptions()
                rollout.show_output()
                self._talk_to_the_daemon()
                if self._is_over():
                    break
                time.sleep(_TICK)
        if not self.interruptions:
            rollout.skip_what_was_put_off()

    @contextmanager
    def _keeping_in_touch(self) -> Iterator[None]:
        """Printing may block, as behind a pager, and the daemon would then give the run up."""
        over = threading.Event()

        def call_now_and_then() -> None:
            while not over.wait(_IN_TOUCH):
                with suppress(CluesError):
                    self._rollout.keep_in_touch()

        threading.Thread(target=call_now_and_then, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    @contextmanager
    def _counting_interruptions(self) -> Iterator[None]:
        def count(number: int, _: object) -> None:
            # A terminal that closes may send several hang-ups, and none of them means "kill".
            if number != signal.SIGHUP or not self.interruptions:
                self.interruptions += 1

        wanted = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        heard = [each for each in wanted if signal.getsignal(each) != signal.SIG_IGN]  # nohup
        before = {number: signal.signal(number, count) for number in heard}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _heed_interruptions(self) -> None:
        rollout = self._rollout
        if self._heeded == self.interruptions:
            return
        self._heeded, rollout.taking = self.interruptions, False
        if self._heeded > 1:
            for command in rollout.running.values():
                command.send(_FOR_COMMANDS[min(3, self._heeded)])
        elif rollout.running:
            self._say(
                f"Stopping once the command has ended on {fold(rollout.running)}. "
                "Interrupt again to end it now, which leaves those nodes closed."
            )

    def _talk_to_the_daemon(self) -> None:
        rollout = self._rollout
        try:
            rollout.follow()
            if rollout.taking and rollout.queue and 0 < self._most_failures <= rollout.failures:
                rollout.taking = False
                self._say(
                    f"No more nodes are begun, as {counted(rollout.failures, 'node')} failed."
                )
            rollout.take_more()
        except CluesError as error:
            if self._away_since is None:
                self._away_since = time.monotonic()
                self._say(f"{error}. Trying again; commands that are running go on.")
        else:
            self._away_since = None

    def _is_over(self) -> bool:
        rollout = self._rollout
        if self._away_since is not None and not rollout.running:
            return bool(self.interruptions) or time.monotonic() > self._away_since + _LONGEST_OUTAGE
        awaited = rollout.returning and not self.interruptions
        return not (rollout.in_hand or awaited or (rollout.taking and rollout.queue))
