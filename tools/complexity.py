"""Fail if a function is too dense to audit. radon counts `and` and `or`, which ruff does not."""

import sys
from pathlib import Path

from radon.complexity import cc_visit

MOST = 16
# It runs for every token, where a call to a helper would cost more than the work.
EXEMPT = {"ChatReader.read"}


def main() -> None:
    dense = [
        f"{file}:{block.lineno}: {block.fullname} has a complexity of {block.complexity}"
        for file in sorted(Path("agentloop").rglob("*.py"))
        for block in cc_visit(file.read_text())
        if block.complexity > MOST and block.letter != "C" and block.fullname not in EXEMPT
    ]
    sys.exit("\n".join(dense) or 0)


if __name__ == "__main__":
    main()
