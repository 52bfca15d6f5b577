"""A pool of threads that start when there is work and end when there is none.

`concurrent.futures.ThreadPoolExecutor` cannot do this job:

- The interpreter joins its threads at exit, so a stuck worker would keep the daemon from ending.
- Its `submit` waits for each new thread to start running, which holds up the engine's thread.
- Its threads never end, so a burst of 4,000 callers would leave 4,000 threads behind.
- If the system refuses a thread, `submit` raises, and the task stays queued with nothing to run it.
"""

from __future__ import annotations

import _thread
import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Optional

Task = Callable[[], object]

# These pools have tasks waiting, but the system refused them a new thread.
_starved: set[WorkerPool] = set()


def retry_starved_pools() -> None:
    while _starved:
        if not _starved.pop().retry():
            return


class WorkerPool:
    """Runs up to `limit` tasks at once, and the rest in order. `submit` never waits for one."""

    def __init__(
        self, limit: int, on_error: Callable[[BaseException], object], idle_time: float = 10
    ) -> None:
        self._limit = limit
        self._on_error = on_error
        self._idle_time = idle_time
        self._lock = threading.Lock()
        self._backlog: deque[Task] = deque()
        # The thread idle for the shortest time is used first, so that the others can end.
        self._idle: list[queue.SimpleQueue[Task]] = []
        self._starting = 0
        self._closed = False
        self.threads = 0

    @property
    def unfinished(self) -> int:
        with self._lock:
            return self.threads - len(self._idle) + len(self._backlog)

    def submit(self, task: Task) -> None:
        with self._lock:
            if self._closed:
                return
            if self._idle:
                self._idle.pop().put(task)
            else:
                self._backlog.append(task)
                self._grow()

    def close(self) -> None:
        """Start nothing more."""
        with self._lock:
            self._closed = True
            self._backlog.clear()

    def retry(self) -> bool:
        with self._lock:
            self._grow()
        return self not in _starved

    def _grow(self) -> None:
        while len(self._backlog) > self._starting and self.threads < self._limit:
            try:
                # Thread.start waits until the thread runs, which is slow on a busy machine.
                _thread.start_new_thread(self._work, ())
            except RuntimeError:
                _starved.add(self)
                return
            self._starting += 1
            self.threads += 1

    def _work(self) -> None:
        inbox: queue.SimpleQueue[Task] = queue.SimpleQueue()
        task = self._next(inbox, first=True)
        while task:
            try:
                task()
            except Exception as error:
                self._on_error(error)
            del task  # it may hold a large batch
            task = self._next(inbox)

    def _next(self, inbox: queue.SimpleQueue[Task], first: bool = False) -> Optional[Task]:
        with self._lock:
            if first:
                self._starting -= 1
            if self._backlog:
                return self._backlog.popleft()
            self._idle.append(inbox)
        try:
            return inbox.get(timeout=self._idle_time)
        except queue.Empty:
            with self._lock:
                if inbox not in self._idle:
                    return inbox.get()
                self._idle.remove(inbox)
                self.threads -= 1
                return None
