"""What a site that ran CLUES 0.89 relies on, as a thin layer over the rest."""
