"""The side of `clues maintain` that runs as its caller. The daemon's is in `core/hosts`."""
