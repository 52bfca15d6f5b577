"""Settings and files that give a rig its own slurmdbd and MariaDB, so that it enforces limits."""

ACCOUNTING = (
    "AccountingStorageType=accounting_storage/slurmdbd",
    "AccountingStorageHost=127.0.0.1",
    "AccountingStoragePass={dir}/run/munge.sock",
    "AccountingStorageEnforce=limits,qos",
)

FILES = {
    "slurmdbd.conf": """\
AuthType=auth/munge
AuthInfo=socket={dir}/run/munge.sock
DbdHost=localhost
SlurmUser=root
LogFile={dir}/log/slurmdbd.log
PidFile={dir}/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
""",
    "pre-ctld": """\
#!/bin/sh
set -e
exec </dev/null >>{dir}/log/start.log 2>&1
retry() { for _ in $(seq 120); do "$@" && return; sleep 0.5; done; false; }
mariadb-install-db --no-defaults --datadir={dir}/db --skip-test-db
mariadbd --no-defaults --user=root --datadir={dir}/db --socket={dir}/run/db.sock \\
    --bind-address=127.0.0.1 --skip-grant-tables &
retry mariadb-admin --no-defaults --socket={dir}/run/db.sock ping
chmod 600 {dir}/slurmdbd.conf
slurmdbd
retry sacctmgr -i add cluster rig
""",
}
