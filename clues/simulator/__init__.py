"""Replays a job log through the daemon's own engine, on a virtual clock."""
