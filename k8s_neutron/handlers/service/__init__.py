"""Services. The modules that are named *_plan, and annotations, do no I/O."""
