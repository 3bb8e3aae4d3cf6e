"""From the text of a formula to a matrix of numbers, without running any of it."""
