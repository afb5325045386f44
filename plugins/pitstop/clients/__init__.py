"""Calls to Kubernetes, Google Cloud and Prometheus, and reading what people have saved from them.

I/O comes in, and the model's types go out. Heavy libraries load on first use.
"""
