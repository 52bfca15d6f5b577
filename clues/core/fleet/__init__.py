"""What planning is shown of the hosts, what it may ask of them, and a fleet that always obeys."""
