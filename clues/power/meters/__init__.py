"""Reading what a node draws. A site that has no meter never imports this package."""
