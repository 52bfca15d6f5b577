"""The running daemon: one thread for the engine, workers around it, and a server in front."""
