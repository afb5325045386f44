"""What Pitstop talks to: the front door to Kubernetes, and Google's REST APIs."""
