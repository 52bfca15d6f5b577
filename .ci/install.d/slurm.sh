# Slurm, which the tests start themselves, and the Lua that its submit hooks are written in.
if ! dpkg -s slurmctld slurmd slurm-client munge iproute2 lua5.1 >/dev/null 2>&1; then
    apt-get install -y -qq --no-install-recommends slurmctld slurmd slurm-client munge iproute2 lua5.1
fi
