"""Whether a site's script can be started at all."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from clues.setup.findings import Finding, error


def check_script(topic: str, path: str) -> Iterator[Finding]:
    if not os.access(path, os.X_OK):
        yield error(topic, f"{path} is not executable", "chmod +x it")
    with suppress(OSError), open(path, "rb") as script:  # a binary need not be readable
        if not re.match(rb"\x7fELF|#![^\r\n]*\n", script.read(4096)):
            text = f"{path} has no #! line, or has Windows line endings"
            yield error(topic, text, "begin it with #!/bin/sh, and save it with Unix line endings")
