"""Kubernetes and Google Cloud: I/O in, core types out. Heavy libraries load on first use."""
