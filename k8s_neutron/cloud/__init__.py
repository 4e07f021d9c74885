"""OpenStack resources and our mark on them. Only the controller's host runs this."""
