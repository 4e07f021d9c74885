"""Carries out what the policy compiler wants, in an order that is safe at every step."""
