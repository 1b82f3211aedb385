"""What each command does, from its input files to its folder of results."""
