"""Reads job logs, and fits their jobs to a cluster."""
