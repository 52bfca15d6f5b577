"""Energy accounts, and the text, charts and pages that show them."""
