"""One host's meter: what to believe of it, what it teaches, and what it adds to the accounts."""
