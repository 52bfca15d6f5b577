"""`mode = adaptive`: keep on the nodes that the next jobs are likely to need."""
