"""Files, formulas and outcomes, checked once and turned into arrays."""
