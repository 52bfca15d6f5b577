"""The HTCondor plugin."""
