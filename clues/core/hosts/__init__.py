"""Each host's own state, and the steps by which it is switched on and off safely."""
