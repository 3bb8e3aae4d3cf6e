"""Competing events: a `CureModel` for each cause, joined."""
