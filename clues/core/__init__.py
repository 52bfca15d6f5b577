"""Every rule of clues. No I/O, clock, thread or randomness; start reading at `engine`."""
