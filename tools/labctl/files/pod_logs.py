"""pod_logs.py FOLDER LOG...: appends what containers write to logs that outlive their pods.

Each FOLDER is the start of the path of some pods' folders, and comes with its own LOG.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

logs = dict(zip(map(Path, sys.argv[1::2]), map(Path, sys.argv[2::2]), strict=True))
followed = {}

while True:
    for start, log in logs.items():
        with contextlib.suppress(FileNotFoundError):  # A pod may go as we look.
            for path in start.parent.glob(f"{start.name}-*/*/*.log"):
                if path not in followed:
                    followed[path] = path.open("rb"), log
    for path, (source, log) in list(followed.items()):
        is_last_read = True
        with contextlib.suppress(FileNotFoundError):
            is_last_read = not os.path.samestat(path.stat(), os.fstat(source.fileno()))
        with log.open("ab") as target:
            while (line := source.readline()).endswith(b"\n"):
                target.write(line.split(b" ", 3)[-1])  # After the time, the stream and a flag.
        source.seek(-len(line), os.SEEK_CUR)
        if is_last_read:
            followed.pop(path)[0].close()
    time.sleep(0.25)
