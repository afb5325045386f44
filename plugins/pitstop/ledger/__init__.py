"""Who holds what, kept in the cluster itself."""
