"""The one place that runs a child program under a limit of time and of output."""

from __future__ import annotations

import codecs
import contextlib
import errno
import os
import pwd
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Optional, Union

from clues.base.errors import CluesError
from clues.keeper import Watched, kill_group
from clues.keeper_link import KeeperLink

MAX_OUTPUT = 64 * 2**20
_KEPT_ERRORS = 2**16
_CHUNK = 2**16
# How long output may trail a program's exit, as it does through `exec > >(tee log)`.
_LINGER = 0.2

_running: set[subprocess.Popen[bytes]] = set()
_keeper = KeeperLink()
_guarded = False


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
    stdin: bytes = b"",
) -> Finished:
    """Run a program with no shell, `stdin` as its input, and `env` added to our environment.

    Past a limit it is killed with its process group. What it leaves running after an exit of
    its own is left alone. With `max_output=None`, any amount may be printed and only the end is
    kept. With `check`, a non-zero status is a ProgramError too. Only root can name a `user`.
    """
    scripts = filter(os.path.isabs, argv[1:] if argv[0] == sys.executable else ())
    name = os.path.basename(next(scripts, argv[0]))
    deadline = time.monotonic() + timeout
    try:
        with _started(argv, deadline, env, user, stdin) as child:
            done = _collect(child, name, deadline, max_output)
    except subprocess.TimeoutExpired:
        raise ProgramTimeout(f"{name} did not finish in {timeout:g}s and was killed") from None
    if check and done.status:
        how = f"exited with {done.status}" if done.status > 0 else f"got signal {-done.status}"
        said = done.output_tail.removeprefix(f"{name}: ")
        raise ProgramError(f"{name} {how}: {said}".removesuffix(": "))
    return done


def guard_programs() -> None:
    """From now on no program outlives this process, however it ends. That costs one process."""
    global _guarded
    _guarded = True


def kill_all() -> None:
    """Kill every program that `run_program` is waiting for."""
    for child in _running.copy():
        kill_group(child.pid)


@contextlib.contextmanager
def _started(
    argv: Sequence[Union[str, os.PathLike[str]]],
    deadline: float,
    env: Optional[Mapping[str, str]],
    user: Optional[pwd.struct_passwd],
    given: bytes,
) -> Iterator[subprocess.Popen[bytes]]:
    with contextlib.ExitStack() as undo:
        stdin, watched = subprocess.DEVNULL, None
        if _guarded or given:
            stdin = _input_pipe(argv[0], given)
            undo.callback(os.close, stdin)
        if _guarded:
            # We may die between the start and the news of it, so the keeper is told beforehand.
            watched = Watched(os.fstat(stdin).st_ino, 0, deadline)
            _keeper.watch(watched)
            undo.callback(_keeper.forget, watched.stdin)
        child = _start(argv, stdin, env, user)
        assert child.stdout and child.stderr
        undo.enter_context(child.stdout)
        undo.enter_context(child.stderr)
        _running.add(child)
        undo.callback(_running.discard, child)
        try:
            if watched:
                _keeper.watch(Watched(watched.stdin, child.pid, deadline))
            yield child
        except BaseException:
            kill_group(child.pid)
            with contextlib.suppress(subprocess.TimeoutExpired):  # stuck on a dead file server
                child.wait(1)
            raise


def _input_pipe(program: object, given: bytes) -> int:
    try:
        reader, writer = os.pipe()
    except OSError as error:
        raise ProgramError(f"cannot run {program}: {error.strerror}") from error
    if len(given) <= select.PIPE_BUF:
        _fill(writer, given)
    else:  # it may not fit in the pipe, and the program may never read it
        threading.Thread(target=_fill, args=(writer, given), daemon=True).start()
    return reader


def _fill(pipe: int, data: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
        while data:
            data = data[os.write(pipe, data) :]
    os.close(pipe)


def _start(
    argv: Sequence[Union[str, os.PathLike[str]]],
    stdin: int,
    env: Optional[Mapping[str, str]],
    user: Optional[pwd.struct_passwd],
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            argv,
            bufsize=0,
            stdin=stdin,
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
    child: subprocess.Popen[bytes], name: str, deadline: float, max_output: Optional[int]
) -> Finished:
    assert child.stdout and child.stderr
    out, err = bytearray(), bytearray()
    # Output that is kept whole is decoded as it comes, so that it is never held twice.
    decoder, text, length = codecs.getincrementaldecoder("utf-8")("replace"), "", 0
    open_pipes = {child.stdout.fileno(): out, child.stderr.fileno(): err}
    poller = select.poll()
    for pipe in open_pipes:
        poller.register(pipe, select.POLLIN)
    try:
        stop_reading, left = deadline, _LINGER
        while open_pipes and left > 0:
            # The last round does not wait, but empties the pipes however late our thread runs.
            left = stop_reading - time.monotonic()
            for pipe, _ in poller.poll(1000 * max(0, min(left, _LINGER))):
                chunk = os.read(pipe, _CHUNK)
                open_pipes[pipe] += chunk
                if not chunk:
                    poller.unregister(pipe)
                    del open_pipes[pipe]
            del err[:-_KEPT_ERRORS]
            if max_output is None:
                del out[:-_KEPT_ERRORS]
            elif (length := length + len(out)) > max_output:
                raise ProgramError(f"{name} printed more than {max_output} bytes and was killed")
            else:
                text += decoder.decode(out)
                out.clear()
            if child.returncode is None and child.poll() is not None:
                left = _LINGER
                stop_reading = time.monotonic() + left
        status = child.wait(max(0, deadline - time.monotonic()))
        if status == -signal.SIGKILL and time.monotonic() > deadline:  # by the keeper
            raise subprocess.TimeoutExpired(name, 0)
        if open_pipes:  # a background child holds them
            _keeper.adopt(list(open_pipes))
        text += decoder.decode(out, final=True)
        return Finished(status, text, err.decode(errors="replace"))
    finally:
        del text  # an error's traceback would keep it
