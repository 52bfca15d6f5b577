"""An OpenPBS server hook that has clues read the queue as soon as a job is submitted.

    qmgr -c 'create hook clues event=postqueuejob,alarm=10'
    qmgr -c 'import hook clues application/x-python default submit_hook.py'

The whole server waits while this runs, so it never reads the reply. It runs under the server's
own Python, which cannot be expected to import clues.
"""

import contextlib

import pbs

URL = "http://127.0.0.1:8000"  # unless CLUES_URL is set in PBS_HOME/pbs_environment
PATIENCE = 0.1  # seconds

with contextlib.suppress(Exception):  # in a queuejob hook, any error would reject the job
    import http.client
    import os
    import xmlrpc.client

    scheme, _, address = os.environ.get("CLUES_URL", URL).partition("://")
    connect = http.client.HTTPSConnection if scheme == "https" else http.client.HTTPConnection
    with contextlib.closing(connect(address.partition("/")[0], timeout=PATIENCE)) as daemon:
        call = xmlrpc.client.dumps(("openpbs", 0, False), "new_job")
        daemon.request("POST", "/RPC2", call.encode(), {"Content-Type": "text/xml"})

pbs.event().accept()
