"""Measure agentloop beside its peers, in an environment of their own, and draw the chart.

python -m tools.bench [--repeat 3] [--drivers agentloop agno] [--workloads long]
"""

import json
import resource
import subprocess
import sys
from pathlib import Path

from ..provision import CACHE, environment
from .chart import chart

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def main() -> None:
    requirements = ["-r", str(HERE / "requirements.txt"), "--editable", str(ROOT)]
    python, results = environment("bench", *requirements), CACHE / "bench.json"
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    command = [python, HERE / "run.py", "--json", results, *sys.argv[1:]]
    code = subprocess.run(command).returncode
    if not sys.argv[1:]:
        (ROOT / "docs/benchmarks.svg").write_text(chart(json.loads(results.read_text())))
    sys.exit(code)


main()
