"""What every long-running process needs: work queue, outcomes, health, metrics."""
