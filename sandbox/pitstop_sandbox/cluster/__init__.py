"""The real part: a Kubernetes control plane, and a client for it."""
