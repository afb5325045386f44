"""Cluster files: reading them, and the settings that they hold."""
