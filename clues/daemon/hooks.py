"""The site's hooks for nodes and reads. Each gets one argument and can veto nothing."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Optional

from clues.base.text import plain
from clues.config import Config, Hook
from clues.daemon.hook_choice import HookChoice
from clues.daemon.log import Log
from clues.daemon.workers import WorkerPool
from clues.model.actions import Decision, Reason
from clues.process import ProgramError, run_program

TIME_LIMIT = 60  # seconds
_AT_ONCE = 64
_BACKLOG = 100_000


class _HookRun(NamedTuple):
    name: str
    hook: Hook
    argument: str
    reason: Optional[Reason] = None


class Hooks:
    def __init__(self, config: Callable[[], Config], log: Log) -> None:
        self.pool = WorkerPool(_AT_ONCE, log.explain)
        self._config = config
        self._log = log
        self.choice = HookChoice()
        self._lock = threading.Lock()
        self._in_order: dict[str, deque[_HookRun]] = {}

    def run(self, name: str, argument: str) -> bool:
        """Runs a hook from a worker thread. Returns whether it was one that is waited for."""
        hook = self._find(name)
        if hook and hook.wait:
            self._execute(_HookRun(name, hook, argument))
        elif hook:
            self._start(_HookRun(name, hook, argument))
        return bool(hook and hook.wait)

    def follow(self, decision: Decision) -> None:
        """Starts the hooks that a decision calls for. It never blocks the engine's thread."""
        name, hosts = self.choice.follow(decision)
        if name and (hook := self._find(name)):
            for host in hosts:
                self._start(_HookRun(name, hook, host, decision.reason))

    def _find(self, name: str) -> Optional[Hook]:
        config = self._config()
        return None if config.settings.policy.dry_run else config.hooks.get(name)

    def _start(self, run: _HookRun) -> None:
        if self.pool.unfinished > _BACKLOG:
            self._log.warning(f"hook {run.name} was skipped: too many hooks are waiting", "hooks")
        elif not run.hook.wait:
            self.pool.submit(partial(self._execute, run))
        else:
            with self._lock:
                waiting = self._in_order.setdefault(run.argument, deque())
                waiting.append(run)
                if len(waiting) == 1:
                    self.pool.submit(partial(self._execute_next, run.argument))

    def _execute_next(self, argument: str) -> None:
        """Runs a node's next hook. Those that are waited for run in the order of their events."""
        waiting = self._in_order[argument]
        try:
            self._execute(waiting[0])
        finally:
            with self._lock:
                waiting.popleft()
                if waiting:
                    self.pool.submit(partial(self._execute_next, argument))
                else:
                    del self._in_order[argument]

    def _execute(self, run: _HookRun) -> None:
        name, hook, argument, reason = run
        # A second argument would break the hooks that pass "$@" on as a list of nodes.
        env = {"CLUES_CODE": reason.code, "CLUES_REASON": plain(reason.text)} if reason else None
        try:
            run_program([hook.path, argument], TIME_LIMIT, env, max_output=None)
        except ProgramError as error:
            # MONITORING and MONITORED run at every poll, so their warnings are rate-limited.
            topic = name if name.startswith("MONITOR") else None
            self._log.warning(f"hook {name} for {argument}: {error}", topic)
