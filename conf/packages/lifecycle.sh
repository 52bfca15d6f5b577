# What both packages do when they are installed, upgraded and removed. These functions are copied
# into each of a package's scripts, because some of those run when its files are gone.

program=/usr/share/clues
units="clues.service clues-heartbeat.service"
guide=/usr/share/doc/clues/docs/tasks

systemd_runs() {
    [ -d /run/systemd/system ]
}

# A unit in /etc takes the place of the package's. One that a pip install left is not ours to touch.
starts_another_copy() {
    [ -f "/etc/systemd/system/$1" ] &&
        ! grep -Eq '^ExecStart=.*/usr/(bin|share)/clues' "/etc/systemd/system/$1"
}

# A running daemon's plugins may write more meanwhile, which must not fail an upgrade.
delete_bytecode() {
    find $program -name __pycache__ -prune -exec rm -rf {} + 2>/dev/null || true
    find $program -type d -empty -delete 2>/dev/null || true
}

# Slurm's programs and the submit hooks run as users who cannot write bytecode here. Without it
# they would compile their modules for every job.
renew_bytecode() {
    delete_bytecode
    (umask 022 && @PYTHON@ -IS -m compileall -q $program/clues) ||
        echo "clues: its modules could not be compiled, so it will be slower to start." >&2
}

# $1 is the command that restarts a unit. A unit that is stopped stays stopped.
restart_running_units() {
    systemd_runs || return 0
    systemctl daemon-reload || true
    for unit in $units; do
        if ! starts_another_copy "$unit" && systemctl is-active --quiet "$unit"; then
            "$1" try-restart "$unit" || true
            systemctl is-active --quiet "$unit" ||
                echo "clues: $unit did not start again. See why with: journalctl -u $unit" >&2
        fi
    done
}

print_first_steps() {
    for unit in $units; do
        if starts_another_copy "$unit"; then
            echo "clues: /etc/systemd/system/$unit still starts another copy of clues."
            echo "To change that, see 'Move from pip to a package' in $guide/install.md"
        fi
    done
    if [ ! -e /etc/clues/clues.conf ]; then
        echo "clues is installed, and nothing was started. On the head node, go on with: clues init"
    fi
}

refuse_while_nodes_sleep() {
    (cd $program && @PYTHON@ -ES -m clues.cli.removal) && return 0
    [ "${CLUES_REMOVE_ANYWAY:-}" = 1 ] && return 0
    echo "clues was not removed. To overrule this, put CLUES_REMOVE_ANYWAY=1 before the command." >&2
    return 1
}

stop_units_or_refuse() {
    if ! starts_another_copy clues.service; then
        refuse_while_nodes_sleep || exit 1
        if systemd_runs && systemctl is-active --quiet clues.service; then
            systemctl stop clues.service
            # The daemon may have begun a shutdown since the first look.
            if [ "${CLUES_REMOVE_ANYWAY:-}" != 1 ] && ! refuse_while_nodes_sleep; then
                systemctl start clues.service
                exit 1
            fi
        fi
    fi
    for unit in $units; do
        if ! starts_another_copy "$unit"; then
            if systemd_runs; then
                systemctl stop "$unit" || true
            fi
            systemctl --no-reload disable "$unit" 2>/dev/null || true
        fi
    done
}

print_what_is_kept() {
    for folder in /etc/clues /var/lib/clues; do
        if [ -n "$(find $folder/ -type f 2>/dev/null)" ]; then
            echo "clues: $folder is kept. Delete it yourself if you no longer need it."
        fi
    done
}

finish_removal() {
    delete_bytecode
    if systemd_runs; then
        systemctl daemon-reload || true
    fi
    print_what_is_kept
    if [ -e /etc/clues/slurm-lines.conf ]; then
        echo "clues: if slurm.conf still has the lines of /etc/clues/slurm-lines.conf, take them out."
    fi
}
