"""Read-only questions about a cluster. Sensors poll these."""
