"""Run a command until standard input closes, as it does when the parent ends in any way."""

import os
import subprocess
import sys
import threading


def main() -> None:
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)

    def stop_with_parent() -> None:
        os.read(0, 1)
        child.kill()

    threading.Thread(target=stop_with_parent, daemon=True).start()
    sys.exit(child.wait())


if __name__ == "__main__":
    main()
