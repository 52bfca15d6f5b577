"""What goes into the engine and what comes out: nodes, jobs, settings, events and actions."""
