"""What the handlers share. Nothing here imports a handler."""
