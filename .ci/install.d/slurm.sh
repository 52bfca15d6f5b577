# Slurm, and the build tools with which the installation test needs no index.
apt-get install -y -qq --no-install-recommends slurmctld slurmd slurm-client munge iproute2 \
    git python3-setuptools-whl python3-wheel-whl
