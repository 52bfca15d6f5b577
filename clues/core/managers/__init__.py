"""The resource managers: when each is read, how it treats sleeping nodes, and its queue."""
