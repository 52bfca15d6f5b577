# Slurm, and the build tools with which the installation test needs no index.
apt-get install -y -qq --no-install-recommends slurmctld slurmd slurm-client munge iproute2 git python3
python3 -m pip download --quiet --dest /usr/local/share/python-wheels setuptools wheel
