"""What runs inside Airflow's own servers: the console's pages, and the scheduler's listener."""
