"""Running an experiment: checks, the round loop, the run folder, and the engines."""
