"""The lab behind tools/lab. Standard library only, so that it runs on a bare machine."""
