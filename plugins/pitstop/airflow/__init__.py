"""Thin adapters between Airflow and the steps."""
