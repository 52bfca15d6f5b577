"""Reads what a Slurm site says of itself: its nodes, its partitions and its accounting."""
