"""What the operator's commands do. Each reads the real state afresh, and needs no controller."""
