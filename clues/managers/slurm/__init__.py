"""The Slurm plugin, and the programs that Slurm's own power saving calls."""
