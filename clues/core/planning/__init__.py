"""Which hosts to boot and which to stop. It sees a view of the fleet, and never a host."""
