"""What a new cluster needs in OpenStack.

plan looks and checks, and changes nothing. Each step of build looks first, so a rerun finishes
the job.
"""
