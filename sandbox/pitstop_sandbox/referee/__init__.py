"""Judges, from outside, whether Pitstop kept its promises."""
