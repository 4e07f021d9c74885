"""The CNI executable, and the daemon that answers it."""
