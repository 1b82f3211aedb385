"""The `protrait` command and its HTML report."""
