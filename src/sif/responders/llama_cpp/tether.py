"""Run a command until it ends or standard input closes: python tether.py COMMAND...

The system closes a pipe however its owner dies, so the command cannot outlive the process that started this one.
"""

import os
import subprocess
import sys
import threading


def main() -> None:
    """Exit with the command's status."""
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)

    def kill_at_end_of_input() -> None:
        os.read(0, 1)
        child.kill()

    threading.Thread(target=kill_at_end_of_input, daemon=True).start()
    sys.exit(child.wait())


if __name__ == "__main__":
    main()
