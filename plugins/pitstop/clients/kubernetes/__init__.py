"""The Kubernetes API, and its objects turned into the model's types."""
