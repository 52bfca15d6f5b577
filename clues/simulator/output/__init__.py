"""A study's results for people and programs: on one screen, as a page, and as JSON."""
