"""Which nodes a job fits."""
