"""`files`: the shipped units, completion, man page, hooks and example configuration."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from clues.base.errors import InputError


def add_verbs(verbs: argparse._SubParsersAction[Any]) -> None:
    parser = verbs.add_parser(
        "files",
        help="list or print the shipped files",
        description="List the shipped files, or print one: the systemd units, the bash completion, "
        "the man page, the example configuration, the power scripts and the submit hooks. "
        "A printed unit starts this copy of clues.",
    )
    parser.add_argument("name", metavar="NAME", nargs="?", help="such as clues.service")
    parser.set_defaults(run=files)


def files(args: argparse.Namespace) -> int:
    from clues import share_dir
    from clues.config.ini import suggestion

    share = share_dir()
    paths = [
        path
        for pattern in ("conf/*", "bin/*", "plugins/*/*")
        for path in sorted(share.glob(pattern))
        if path.is_file()
    ]
    if args.name is None:
        print(*paths, sep="\n")
        return 0
    found = [path for path in paths if f"/{path}".endswith(f"/{args.name}")]
    if len(found) > 1:
        choices = ", ".join(str(path.relative_to(share)) for path in found)
        raise InputError(f"{args.name!r} could be any of {choices}")
    if not found:
        hint = suggestion(args.name, [path.name for path in paths]) or "; clues files lists them"
        raise InputError(f"no shipped file is named {args.name!r}{hint}")
    text = found[0].read_text(encoding="utf-8")
    if found[0].suffix == ".service":
        text = text.replace("=/usr/bin/env clues ", f"={_this_command()} ")
    print(text, end="")
    return 0


def _this_command() -> str:
    """The command that starts this copy of clues, quoted for a systemd unit.

    It has full paths, because systemd's PATH includes no virtual environment or checkout.
    """
    import re

    from clues import share_dir

    in_checkout = (share_dir() / "clues").is_dir()
    if in_checkout:
        words = [sys.executable, str(share_dir() / "bin/clues")]
    else:
        words = [sys.executable, "-m", "clues"]
    escaped = [re.sub(r'([\\"])', r"\\\1", word).replace("%", "%%") for word in words]
    return " ".join(f'"{word}"' if " " in word else word for word in escaped)
