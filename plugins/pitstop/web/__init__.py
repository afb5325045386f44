"""The Fleet page in the Airflow UI."""
