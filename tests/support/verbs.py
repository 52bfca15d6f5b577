"""Runs the `clues` command inside the test's own process."""

import json

from clues.cli.main import main


def verb_runner(config, capsys):
    """A function that runs a verb, checks its exit status, and returns all that it printed."""

    def run(*argv, status=0):
        code = main(["-c", str(config), *map(str, argv)])
        printed = "".join(capsys.readouterr())
        assert code == status, printed
        return json.loads(printed) if "--json" in argv else printed

    return run
