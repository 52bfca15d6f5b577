"""The Grid Engine plugin."""
