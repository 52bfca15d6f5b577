"""`clues resume --all-on --wait`: handing the cluster back, with the daemon or without it."""
