"""A pod's interfaces: their description, its signed annotation, and plugging."""
