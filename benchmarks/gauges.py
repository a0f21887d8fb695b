"""Time, CPU and memory. A process is always counted with its descendants."""

import re
import time
from contextlib import suppress
from pathlib import Path

import psutil


def timed(function, *arguments, **options):
    began = time.perf_counter()
    function(*arguments, **options)
    return {"seconds": time.perf_counter() - began}


def cpu_seconds(pid):
    return _total(pid, lambda process: sum(process.cpu_times()[:4]))


def cpu_percent(pid, over_s):
    before = cpu_seconds(pid)
    time.sleep(over_s)
    return (cpu_seconds(pid) - before) / over_s * 100


def memory_mb(pid):
    return _total(pid, lambda process: process.memory_info().rss) / 1e6


def peak_memory_mb(pid):
    """The sum of each one's own peak. Linux only."""

    def peak_kb(process):
        with suppress(FileNotFoundError):
            return sum(
                map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()))
            )
        return 0

    return _total(pid, peak_kb) * 1024 / 1e6


def _total(pid, measure):
    root, total = psutil.Process(pid), 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += measure(process)
    return total
