"""Lightning plans, runs, checkpoints and threads."""
