"""The mistakes that mypy and pyright catch in a user's code."""

import re
import sys

import pytest
from kit import ROOT, need, provision, python

SAMPLE = ROOT / "tests/data/typed.py"
CHECKERS = {
    "mypy": ["mypy", "--strict"],
    "pyright": ["pyright", "--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_only_the_wrong_lines_are_refused(checker):
    need(provision.program, "node")
    done = python(
        "-m", *CHECKERS[checker], SAMPLE, cwd=ROOT, env={"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    )
    refused = {int(line) for line in re.findall(r"typed.py:(\d+)[\d:]*(?: -)? error", done.stdout)}
    lines = enumerate(SAMPLE.read_text().splitlines(), 1)
    assert refused == {number for number, line in lines if line.endswith("# wrong")}, done.stdout
