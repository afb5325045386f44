"""Kubernetes, Compute Engine and GKE: I/O in, core types out. Heavy libraries load on first use."""
