"""What all our programs share: a parser, and turning any failure into a line and an exit status."""

from __future__ import annotations

import argparse
import io
import os
import re
import signal
import sys
from typing import Callable, NoReturn

from clues.base.errors import CluesError, InputError


class CommandParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from clues.base.text import plain
        from clues.cli.synonyms import advice

        if choice := re.search(r"invalid choice: '(.*)' \(choose from (.*)\)", message):
            known = choice[2].replace("'", "").split(", ")
            if near := advice(choice[1], known):
                message = f"{choice[1]!r} is unknown; {near}"
            elif "status" in known:
                message = f"{choice[1]!r} is unknown; `clues --help` lists the verbs"
        self.exit(2, f"{self.format_usage()}{self.prog}: {plain(message)}\n")


def guarded(command: Callable[[], int], program: str = "clues") -> int:
    """Runs a command so that no mistake, Ctrl-C or closed pipe ends in a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return command()
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (CluesError, OSError, EOFError) as error:
        return _report(error, program)


def _report(error: Exception, program: str) -> int:
    from clues.base.text import plain

    message = str(error)
    if isinstance(error, OSError):
        if sys.stdout is sys.__stdout__:
            # Python flushes again at exit, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            return 1
        message = error.strerror or message
        if error.filename:
            message = f"{error.filename}: {message}"
    elif isinstance(error, EOFError):
        message = "the input ended too soon"
    for line in message.split("\n"):
        print(f"{program}: {plain(line)}", file=sys.stderr)
    return 2 if isinstance(error, InputError) else 1
