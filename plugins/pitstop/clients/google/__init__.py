"""The GKE, Compute Engine and Cloud Logging APIs, and their replies turned into the model's types."""
