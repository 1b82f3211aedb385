"""PROTRAIT, DGAN and their shared base."""
