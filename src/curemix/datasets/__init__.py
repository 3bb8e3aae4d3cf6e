"""Data that ship with curemix."""
