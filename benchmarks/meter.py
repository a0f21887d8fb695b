"""Runs a command, and prints what it cost as JSON. The command's own output goes to the file named first.

A process of its own, and a small one, because a child's peak memory starts from that of its parent.
"""

import json
import os
import sys
import time

if __name__ == "__main__":
    output, *command = sys.argv[1:]
    to_file = (os.POSIX_SPAWN_OPEN, 1, output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    began = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ, file_actions=[to_file]), 0)
    cost = {
        "seconds": time.perf_counter() - began,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6,
        "status": os.waitstatus_to_exitcode(status),
    }
    print(json.dumps(cost))
