"""Ingresses. The modules patterns, route_plan and balancer_plan do no I/O."""
