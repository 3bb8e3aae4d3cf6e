"""The models that a user fits, holds and saves."""
