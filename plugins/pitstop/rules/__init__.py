"""Decisions, by subject: pure functions of the model and the stored state.

Nothing here does I/O or reads the clock, so all of it can be tested without a cluster.
"""
