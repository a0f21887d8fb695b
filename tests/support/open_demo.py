"""Opens an installed qtop's demo, and quits it: python -m tests.support.open_demo QTOP FOLDER"""

import sys

from tests.support.terminal import Terminal

with Terminal(sys.argv[1], "demo", cwd=sys.argv[2]) as terminal:
    terminal.wait_for("Live", "mailer-1", timeout=30)
    terminal.send("q")
    sys.exit(terminal.wait_for_exit())
