"""The Kubernetes API: client, watch cache, Events, and the objects that we read."""
