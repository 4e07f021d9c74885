"""The interfaces that pods ask for beside their first."""
