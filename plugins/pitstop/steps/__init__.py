"""Writes. Each step reads the cluster first, so that it can be killed anywhere and run again."""
