"""From a trial to lifetime survival."""
