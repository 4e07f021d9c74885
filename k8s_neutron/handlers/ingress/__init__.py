"""Ingresses. The modules annotations, patterns and those named *_plan do no I/O."""
