"""The one place that runs a child program under a limit of time and of output."""

from __future__ import annotations

import contextlib
import errno
import os
import pwd
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple, Optional, Union

from clues.base.errors import CluesError

MAX_OUTPUT = 64 * 2**20
_KEPT_ERRORS = 2**16
_CHUNK = 2**16
# How long output may trail a program's exit, as it does through `exec > >(tee log)`.
_LINGER = 0.2

_running: set[subprocess.Popen[bytes]] = set()


class ProgramError(CluesError):
    """A program could not start, overran a limit or exited with a failure."""


class ProgramTimeout(ProgramError):
    """A program was killed at its time limit."""


class Finished(NamedTuple):
    status: int
    stdout: str
    stderr: str  # its end, if it was long

    @property
    def output_tail(self) -> str:
        """The end of its error output, or else of its standard output, on one line."""
        return " ".join((self.stderr.strip() or self.stdout)[-500:].split())


def run_program(
    argv: Sequence[Union[str, os.PathLike[str]]],
    timeout: float,
    env: Optional[Mapping[str, str]] = None,
    *,
    check: bool = True,
    max_output: Optional[int] = MAX_OUTPUT,
    user: Optional[pwd.struct_passwd] = None,
) -> Finished:
    """Run a program with no shell and no input, and with `env` added to our environment.

    Past a limit it is killed with its process group. What it leaves running after an exit of
    its own is left alone. With `max_output=None`, any amount may be printed and only the end is
    kept. With `check`, a non-zero status is a ProgramError too. Only root can name a `user`.
    """
    scripts = filter(os.path.isabs, argv[1:] if argv[0] == sys.executable else ())
    name = os.path.basename(next(scripts, argv[0]))
    child = _start(argv, env, user)
    _running.add(child)
    try:
        done = _collect(child, name, timeout, max_output)
    except BaseException:
        _kill(child)
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck on a dead file server
            child.wait(1)
        raise
    finally:
        _running.discard(child)
    if check and done.status:
        how = f"exited with {done.status}" if done.status > 0 else f"got signal {-done.status}"
        said = done.output_tail.removeprefix(f"{name}: ")
        raise ProgramError(f"{name} {how}: {said}".removesuffix(": "))
    return done


def kill_all() -> None:
    """Kill every program that `run_program` is waiting for."""
    for child in _running.copy():
        _kill(child)


def _start(
    argv: Sequence[Union[str, os.PathLike[str]]],
    env: Optional[Mapping[str, str]],
    user: Optional[pwd.struct_passwd],
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            argv,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **env} if env else None,
            start_new_session=True,
            user=user.pw_uid if user else None,
            group=user.pw_gid if user else None,
            extra_groups=os.getgrouplist(user.pw_name, user.pw_gid) if user else None,
        )
    except OSError as error:
        cause = error.strerror
        if error.errno in (errno.ENOENT, errno.ENOEXEC) and os.path.isfile(argv[0]):
            cause = "its #! line is missing, names no program or has a Windows line ending"
        raise ProgramError(f"cannot run {argv[0]}: {cause}") from error
    except ValueError as error:
        raise ProgramError(f"cannot run {argv[0]}: {error}") from error


def _collect(
    child: subprocess.Popen[bytes], name: str, timeout: float, max_output: Optional[int]
) -> Finished:
    assert child.stdout and child.stderr
    out, err = bytearray(), bytearray()
    deadline = stop_reading = time.monotonic() + timeout
    open_pipes = {child.stdout.fileno(): child.stdout, child.stderr.fileno(): child.stderr}
    selector = selectors.PollSelector()
    selector.register(child.stdout, selectors.EVENT_READ, out)
    selector.register(child.stderr, selectors.EVENT_READ, err)
    try:
        left = timeout
        while open_pipes and left > 0:
            # The last round does not wait, but empties the pipes however late our thread runs.
            left = stop_reading - time.monotonic()
            for key, _ in selector.select(min(left, _LINGER)):
                chunk = os.read(key.fd, _CHUNK)
                key.data.extend(chunk)
                if not chunk:
                    selector.unregister(key.fd)
                    open_pipes.pop(key.fd).close()
            del err[:-_KEPT_ERRORS]
            if max_output is None:
                del out[:-_KEPT_ERRORS]
            elif len(out) > max_output:
                raise ProgramError(f"{name} printed more than {max_output} bytes and was killed")
            if child.returncode is None and child.poll() is not None:
                left = _LINGER
                stop_reading = time.monotonic() + left
        status = child.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        raise ProgramTimeout(f"{name} did not finish in {timeout:g}s and was killed") from None
    finally:
        for pipe in open_pipes.values():
            threading.Thread(target=_discard, args=(pipe,), daemon=True).start()
    return Finished(status, out.decode(errors="replace"), err.decode(errors="replace"))


def _discard(pipe: IO[bytes]) -> None:
    """A background child holds this pipe, and would die of SIGPIPE if we closed it."""
    with pipe:
        while pipe.read(_CHUNK):
            pass


def _kill(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
