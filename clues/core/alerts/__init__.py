"""Which conditions need a person, when each begins and ends, and how the alert hook is told."""
