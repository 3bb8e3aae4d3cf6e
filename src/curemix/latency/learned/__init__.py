"""A latency that is learned: a hazard for each subject in each cell of time."""
