"""The simulated part: VMs, kubelets, and what GKE does to nodes."""
