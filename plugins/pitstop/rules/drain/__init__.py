"""How and when each workload is stopped, and what forbids stopping it."""
