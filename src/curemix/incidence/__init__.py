"""Who is uncured: links for regressions, and learners."""
