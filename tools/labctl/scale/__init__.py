"""The controller among thousands of pods, with a real API server and a cloud in memory.

It needs root and the lab's downloads, but no running lab. Try: python -m labctl.scale --help
"""
