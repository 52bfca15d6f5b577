"""The OpenPBS and Torque plugins, and the code that they share."""
