"""In-memory stand-ins, for speed and for faults that the lab cannot make on demand.

These fakes keep plain dicts that a test may edit, so each request scans them. The scale benchmark
needs indexes, and therefore has a cloud of its own in tools/labctl/scale/cloud.
"""
