"""Bringing the cluster to what the ledger says: each move a step further, and each mark as it should be."""
