"""Tables read from the files that people really save."""
