"""Real Airflow against the sandbox: `make demo` and `make up`."""
