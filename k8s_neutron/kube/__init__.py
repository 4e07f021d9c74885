"""The Kubernetes API: the client, informers, Events, and a parsed type for each kind."""
