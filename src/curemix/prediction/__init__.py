"""A fitted model on plain arrays: its curves, and all that derives from them."""
