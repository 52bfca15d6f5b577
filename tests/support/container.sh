# The two halves of container.py. Arguments: hold|enter CGROUP BASE FOLDER INIT...
set -eu
half=$1 group=$2 base=$3 folder=$4

if [ "$half" = hold ]; then
    [ -z "$group" ] || mkdir "$group"
    (
        [ -z "$group" ] || echo $BASHPID >"$group/cgroup.procs"
        exec unshare --pid --fork --kill-child --mount --net --uts --ipc --cgroup \
            bash "$0" enter "${@:2}"
    ) </dev/null &
    exec >/dev/null
    read -r _ || true
    # SIGKILL, so that systemd never begins a shutdown.
    kill -KILL $! 2>/dev/null || true
    wait $! 2>/dev/null || true
    if [ -n "$group" ]; then
        until grep -q 'populated 0' "$group/cgroup.events"; do sleep 0.1; done
        find "$group" -type d -delete
    fi
    rmdir "$folder"
    exit
fi

[ $$ = 1 ]  # what follows is for new namespaces only
# /proc is still the machine's own, so this id is good outside.
read -r pid _ </proc/self/stat
mount -t tmpfs none "$folder"
cd "$folder"
mkdir changes work root
mount -t overlay -o "lowerdir=$base,upperdir=changes,workdir=work" none root
cd root
for place in dev run tmp; do mount -t tmpfs -o mode=755 none $place; done
chmod 1777 tmp
for device in null zero full random urandom; do cp -a /dev/$device dev/; done
ln -s /proc/self/fd dev/fd
mount -t proc proc proc
for place in proc/sys proc/sysrq-trigger; do
    [ ! -e $place ] || mount --bind -o ro $place $place
done
mount -t sysfs -o ro sysfs sys
[ -z "$group" ] || mount -t cgroup2 none sys/fs/cgroup
hostname head
ip link set lo up
pivot_root . mnt
cd /
umount -l /mnt

# What this machine has of clues, and what would only slow down dpkg or keep it from a restart.
rm -rf /etc/clues /var/lib/clues /etc/default/clues /usr/local/bin/clues \
    /usr/sbin/policy-rc.d /var/lib/man-db/auto-update
# systemd is to start its journal and nothing else.
rm -rf /etc/systemd/system/* /etc/{fstab,hostname} /etc/machine-id /var/log/journal \
    {,/usr}/lib/systemd/system/*.{wants,requires} {/etc,/lib,/usr/lib}/systemd/system-generators
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
mkdir -p /etc/systemd/system/sysinit.target.wants
ln -s /lib/systemd/system/systemd-journald.service /etc/systemd/system/sysinit.target.wants/
ln -s /lib/systemd/system/multi-user.target /etc/systemd/system/default.target
mkdir -p /etc/systemd/journald.conf.d
printf '[Journal]\nReadKMsg=no\nAudit=\n' >/etc/systemd/journald.conf.d/container.conf
ln -s /dev/null /etc/systemd/system/systemd-journald-audit.socket

echo "$pid"
container=other exec "${@:5}" >/dev/null
