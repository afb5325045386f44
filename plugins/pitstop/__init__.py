"""Airflow DAGs that service the GPU nodes of GKE clusters without wrecking training jobs."""
