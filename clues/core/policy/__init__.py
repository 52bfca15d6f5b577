"""Policies say how many idle hosts to keep. `interface` is all that planning knows of them."""
