"""The real daemon over a pretend cluster."""
