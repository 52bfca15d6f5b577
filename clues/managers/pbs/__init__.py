"""The PBS family: the OpenPBS and Torque plugins, and what the two inherit alike."""
