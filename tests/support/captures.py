"""Runs a plugin's functions over recorded output, and reads their lines as the daemon does."""

from clues.core.engine import Engine
from clues.core.status import views
from clues.managers import plugin_io
from clues.managers.lines import Reader
from clues.model.events import Reading, Tick
from clues.model.settings import Manager, Settings


class Replay:
    """`outputs` maps the start of a command to its text, or to a function of the command."""

    def __init__(self, monkeypatch, folder, outputs):
        self.outputs = outputs
        self.commands = []
        monkeypatch.setenv("CLUES_STATE_DIR", str(folder))
        monkeypatch.setattr(plugin_io, "run", self._run)

    def _run(self, *command):
        line = " ".join(command)
        self.commands.append(line)
        output = self.outputs[max(filter(line.startswith, self.outputs), key=len)]
        output = output(command) if callable(output) else output
        if output is None:
            raise plugin_io.CommandError(f"{command[0]} exited with 1")
        return output


def nodes_of(lines):
    reports, _, complaints = Reader("test").nodes("\n".join(lines))
    assert not complaints
    return {report.name.partition(".")[0]: report for report in reports}


def jobs_of(lines):
    jobs, _, complaints = Reader("test").jobs("\n".join(lines))
    assert not complaints
    return {job.id: job for job in jobs}


def hosts_of(job):
    """The short names of the hosts that a job of one part is confined to."""
    (part,) = job.shape.parts
    return {name.partition(".")[0] for name in part.spec.hostnames}


def booted_for(job, nodes):
    """The nodes that the engine starts to boot if this is the only job."""
    engine = Engine(Settings(managers=(Manager("test"),)), job.time)
    engine.handle(Tick(), job.time)
    engine.handle(Reading("test", nodes=list(nodes.values()), jobs=[job]), job.time)
    engine.handle(Tick(), job.time + 1)
    shown = views.status(engine.snapshot())["nodes"]
    return {node["name"].partition(".")[0] for node in shown if node["state"] == "booting"}
