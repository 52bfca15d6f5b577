"""An installation of CLUES 0.89, built from its documented formats."""

import hashlib
import sqlite3
from contextlib import closing
from datetime import datetime

from tests.support.scripts import write_script

PASSWORD = "old secret"
DIGEST = hashlib.sha1(PASSWORD.encode()).hexdigest()
DAY = datetime(2020, 3, 2).timestamp()
HOUR = 3600

CONFIG = """\
import os
CLUES_VERSION_TAG = "0.89"
CLUES_PATH = "/nonexistent/clues"
PLUGIN_DIR = CLUES_PATH + "/plugins"
BIN_DIR = CLUES_PATH + "/bin"
HOOK_DIR = BIN_DIR + "/hooks"
LOGFILE = CLUES_PATH + "/log/clues.log"
CLUES_DB = os.path.join(CLUES_PATH, "clues.db")
SERVER_HOST = "localhost"
SERVER_PORT = 8000
SERVER_ADDRESS = "http://%s:%d" % (SERVER_HOST, SERVER_PORT)
MAX_TIME_IDLE = 2 * 3600
MANAGERS = ['pbs']
HOOKS = {"HOOK_POWERON": None, "HOOK_FAIL": None}
try:
    from local_config import *
    from config_local import *
except ImportError, e:
    print "no overrides"
"""
LOCAL_CONFIG = """\
from config import HOOKS
SERVER_PORT = 0
TIME_UPDATE_STATUS = 0.3
MAX_TIME_POWOFF = 1
NODES_AVAILABLE = {'pbs': 0}
SWITCH_ON_BLOCKSIZE = 1
MIN_POW = 1000
ENERGY_COST = 0.5
POWER_INFO = {'all': {'NODE_OFF_POW': 10, 'NODE_IDLE_POW': 100, 'NODE_USED_POW': 200}}
EXCLUDED_NODES_FILE = "/nonexistent/clues/excluded"
HOOKS["HOOK_POWEROFF"] = "poweroff.sh"
HOOKS["HOOK_POWEREDON"] = ("poweredon.sh", True)
HOOKS["HOOK_DISABLED"] = "disabled.sh"
"""
SCHEMA = """
CREATE TABLE report_nodes (date FLOAT NOT NULL, Node VARCHAR(256) NOT NULL,
    State INTEGER NOT NULL, FreeSlots REAL, TotalSlots REAL);
CREATE TABLE report_jobs (date FLOAT NOT NULL, Manager VARCHAR(128) NOT NULL,
    NewJob INTEGER NOT NULL, ReleasedJob INTEGER NOT NULL);
CREATE TABLE lrms_jobs (Manager VARCHAR(128) NOT NULL, JobID INTEGER NOT NULL,
    Nodes INTEGER NOT NULL, Specs VARCHAR(256), WholeCluster INTEGER NOT NULL,
    QueuedTime FLOAT NOT NULL, StartTime FLOAT, EndTime FLOAT);
CREATE TABLE disabled_hosts (hostname TEXT PRIMARY KEY);
CREATE TABLE user (user TEXT NOT NULL PRIMARY KEY, password TEXT NOT NULL, attributes TEXT,
    token TEXT, token_expire INTEGER);
"""


def build(old, world):
    """Nodes n1 to n3 are up while `world` has a file of their name. Calls go to `world/calls`.

    Its history is ten hours of n1: idle for one, in use for two, off for seven.
    """
    world.mkdir()
    for node in ("n1", "n2", "n3"):
        (world / node).touch()
    write_script(
        old / "plugins/pbs/pbs.nodeinfo",
        f"""for n in n1 n2 n3; do
        if [ -e {world}/$n ]; then s=free; else s=down; fi
        echo "$n;$s;total_slots=8;free_slots=8;keywords=ib;hostname=$n"
        done""",
    )
    write_script(old / "plugins/pbs/pbs.jobinfo", f"cat {world}/jobs")
    (world / "jobs").touch()
    for script, action in (("bootnode", "touch"), ("poweroff", "rm -f")):
        write_script(
            old / "bin" / script, f"echo {script} $@ >> {world}/calls; {action} {world}/$1"
        )
    for hook in ("poweroff", "poweredon", "disabled"):
        write_script(old / f"bin/hooks/{hook}.sh", f"echo hook {hook} $@ >> {world}/calls")
    (old / "excluded").write_text("# never\nn3\n")
    (old / "config.py").write_text(CONFIG)
    (old / "local_config.py").write_text(LOCAL_CONFIG)
    tables = {
        "report_nodes": [
            (DAY + hours * HOUR, "n1", state, free, 8.0)
            for hours, state, free in [(0, 0, 8.0), (1, 0, 4.0), (2, 1, 0.0), (3, 2, 8), (10, 0, 8)]
        ],
        "report_jobs": [
            (DAY, "", -1, -1),
            *[(DAY + 10, "pbs", 1, 0), (DAY + 11, "pbs", 0, 1)],
            *[(DAY + 20, "pbs", 4, 0), (DAY + 30, "pbs", 2, 0)],
            *[(DAY + 80, "pbs", 0, 4), (DAY + 110, "pbs", 0, 2)],
        ],
        "lrms_jobs": [
            ("pbs", 1, 1, "", 0, DAY + 12, DAY + 20, DAY + 320),
            ("pbs", "2.head", 4, "slots=2", 1, DAY + 90, 0, 0),
        ],
        "disabled_hosts": [("n2",)],
        "user": [("ana", DIGEST, "ops;hpc", "a" * 40, 0)],
    }
    with closing(sqlite3.connect(old / "clues.db")) as sql, sql:
        sql.executescript(SCHEMA)
        for table, rows in tables.items():
            sql.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows)
