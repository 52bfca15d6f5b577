"""The plugin for Kubernetes. Nodes are marked with a taint, and pending pods are the queue."""
