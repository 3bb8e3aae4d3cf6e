"""When the uncured have the event."""
