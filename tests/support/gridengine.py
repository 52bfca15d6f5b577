"""A real Grid Engine from Debian's packages, on a private network."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from tests.support.network import until

PROGRAMS = Path("/usr/lib/gridengine")
SHARE = Path("/usr/share/gridengine")
CLIENTS = ("qconf", "qdel", "qhost", "qmod", "qping", "qquota", "qrstat", "qselect", "qstat")
RULES = {"smp": "$pe_slots", "mpi": "$fill_up", "mpi_rr": "$round_robin", "mpi4": "4"}
COMPLEXES = """
cpu_type ct RESTRING == YES NO NONE 0
exclusive excl BOOL EXCL YES YES 0 1000
gpu gpu INT <= YES YES 0 0
h_vmem h_vmem MEMORY <= YES YES 1G 0
matlab ml INT <= YES JOB 0 0
scratch scr MEMORY <= YES JOB 0 0
"""
HOST = "slots=8,h_vmem=32G,exclusive=true,scratch=100G,cpu_type=skylake"
GPU_HOST = "slots=8,h_vmem=128G,exclusive=true,gpu=2,cpu_type=epyc"


class Task(NamedTuple):
    state: str
    hosts: set


def installed():
    return all((PROGRAMS / name).exists() for name in ("sge_qmaster", "sge_execd", "qsub"))


def changed(text, **values):
    for key, value in values.items():
        text = re.sub(rf"(?m)^{key}\s.*$", f"{key} {value}", text)
    return text


class GridEngine:
    """`hosts` gives each node's complex_values. All are in all.q, and all start switched off."""

    def __init__(self, network, hosts):
        self.network = network
        self.root = network.folder / "sge"
        self.variables = {
            "SGE_ROOT": str(self.root),
            "SGE_CELL": "default",
            "SGE_QMASTER_PORT": "6444",
            "SGE_EXECD_PORT": "6445",
            "CLUES_URL": "http://127.0.0.1:8000",  # for the JSV
        }
        self._env = ["env", *(f"{key}={value}" for key, value in self.variables.items())]
        self.path = network.folder / "clients"
        for name in CLIENTS:
            client = shlex.join([*network.visit, *self._env, str(PROGRAMS / name)])
            network.script(f"clients/{name}", f'exec {client} "$@"')
        network.script("start", shlex.join([*self._env, str(PROGRAMS / "sge_execd")]))
        self._start_master()
        self._configure(hosts)

    def _start_master(self):
        for folder in ("default/common", "db", "qmaster", "execd"):
            (self.root / folder).mkdir(parents=True)
        for name in ("bin", "lib", "util", "utilbin"):
            (self.root / name).symlink_to(f"/var/lib/gridengine/{name}")
        (self.root / "default/common/act_qmaster").write_text("head\n")
        (self.root / "default/common/bootstrap").write_text(
            changed(
                (SHARE / "default-bootstrap").read_text(),
                admin_user="none",
                spooling_params=self.root / "db",
                qmaster_spool_dir=self.root / "qmaster",
            )
        )
        (self.root / "configuration").write_text(
            changed(
                (SHARE / "default-configuration").read_text(),
                execd_spool_dir=self.root / "execd",
                mailer="/bin/true",
                load_report_time="00:00:02",
                min_uid=1,
                min_gid=1,
            )
        )
        for program, *arguments in (
            ("spoolinit", "berkeleydb", "libspoolb", self.root / "db", "init"),
            ("spooldefaults", "configuration", self.root / "configuration"),
            ("spooldefaults", "complexes", SHARE / "util/resources/centry"),
            ("spooldefaults", "usersets", SHARE / "util/resources/usersets"),
            ("spooldefaults", "managers", "root"),
            ("sge_qmaster",),
        ):
            self.network.run(*self.network.enter, *self._env, PROGRAMS / program, *arguments)
        until(lambda: "root" in self("qconf", "-sm", check=False))

    def _configure(self, hosts):
        self("qconf", "-as", "head")
        self("qconf", "-au", "nobody", "arusers")
        self.load("-Mc", re.sub(r"(?m)^h_vmem\s.*\n", "", self("qconf", "-sc")) + COMPLEXES)
        self.change_scheduler(schedule_interval=1, job_load_adjustments="NONE")
        unset = "load_scaling user_lists xuser_lists projects xprojects usage_scaling"
        rest = "".join(f"{key} NONE\n" for key in [*unset.split(), "report_variables"])
        for host, values in hosts.items():
            self.load("-Ae", f"hostname {host}\ncomplex_values {values}\n{rest}")
        self("qconf", "-mattr", "exechost", "complex_values", "matlab=1", "global")
        for name, rule in RULES.items():
            self.load(
                "-Ap",
                f"pe_name {name}\nslots 999\nuser_lists NONE\nxuser_lists NONE\n"
                f"start_proc_args NONE\nstop_proc_args NONE\nallocation_rule {rule}\n"
                "control_slaves FALSE\njob_is_first_task TRUE\nurgency_slots min\n"
                "accounting_summary FALSE\nqsort_args NONE\n",
            )
        self.add_queue("all.q", hosts)

    def __call__(self, client, *arguments, check=True):
        return self.network.run(self.path / client, *arguments, check=check)

    def load(self, option, text, name="object"):
        (self.root / name).write_text(text)
        self("qconf", option, self.root / name)

    def add_queue(self, name, hosts, **settings):
        values = {"qname": name, "hostlist": " ".join(hosts), "pe_list": " ".join(RULES)}
        values |= {"slots": 8, "load_thresholds": "NONE", **settings}
        self.load("-Aq", changed(self("qconf", "-sq"), **values))

    def change_queue(self, name, **settings):
        self.load("-Mq", changed(self._show("-sq", name), **settings))

    def change_host(self, name, **settings):
        text = re.sub(r"(?m)^(load_values|processors)\s.*\n", "", self._show("-se", name))
        self.load("-Me", changed(text, **settings))

    def change_scheduler(self, **settings):
        self.load("-Msconf", changed(self._show("-ssconf"), **settings))

    def change_cluster(self, **settings):
        self.load("-Mconf", changed(self._show("-sconf"), **settings), name="global")

    def _show(self, *what):
        return self("qconf", *what).replace("\\\n", "")

    def add_complexes(self, *lines):
        self.load("-Mc", self("qconf", "-sc") + "".join(f"{line}\n" for line in lines))

    def add_project(self, name):
        self.load("-Aprj", f"name {name}\noticket 0\nfshare 0\nacl NONE\nxacl NONE\n")

    def add_quota(self, name, *rules):
        limits = "".join(f"limit {rule}\n" for rule in rules)
        self.load("-Arqs", f"{{\nname {name}\nenabled TRUE\n{limits}}}\n")

    def wait_for_pass(self):
        """The scheduler has then seen all that went before, and has acted on it."""
        log = self.root / "default/common/schedd_runlog"
        for _ in range(2):
            log.unlink(missing_ok=True)
            self("qconf", "-tsm")
            until(lambda: log.exists() and "STOP-SCHEDULER-RUN" in log.read_text(errors="replace"))

    def as_user(self, client, *arguments):
        user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        return self.network.run(
            *self.network.visit, *self._env, *user, PROGRAMS / client, *arguments
        )

    def submit(self, *options):
        """Submit a job that runs until it is deleted, and give its number."""
        quiet = ["-terse", "-b", "y", "-shell", "n", "-wd", "/", "-o", os.devnull, "-j", "y"]
        return self.as_user("qsub", *quiet, *options, "/bin/sleep", "3000").strip().split(".")[0]

    def running(self, job):
        """The number of the job's tasks that run."""
        rows = map(str.split, self("qstat", "-u", "*", "-s", "r").splitlines()[2:])
        return sum(row[0] == job and row[4] == "r" for row in rows)

    def tasks(self, job):
        """The state letters and the hosts of each of the job's tasks that has been given any."""
        found = {}
        listing = ElementTree.fromstring(self("qstat", "-xml", "-g", "t", "-s", "rs", "-u", "*"))
        for entry in listing.iter("job_list"):
            if entry.findtext("JB_job_number") == job:
                task = found.setdefault(
                    entry.findtext("tasks"), Task(entry.findtext("state"), set())
                )
                task.hosts.add(entry.findtext("queue_name").partition("@")[2])
        return list(found.values())

    def clear(self):
        self("qdel", "-u", "*", check=False)
        until(lambda: not self("qstat", "-u", "*"))

    def states(self):
        """The state letters of each queue instance."""
        rows = map(str.split, self("qstat", "-f", "-s", "r", "-u", "root").splitlines())
        return {row[0]: "".join(row[5:]) for row in rows if "@" in row[0]}

    def boot(self, *nodes):
        self.network.power("bootnode", *nodes)
        until(
            lambda: not any("u" in s for i, s in self.states().items() if i.split("@")[1] in nodes)
        )
