"""What only the published PROTRAIT and its experiments use."""
