"""Measure agentloop beside its peers, in an environment of their own, and draw the chart.

python -m tools.bench [--repeat 3] [--drivers agentloop agno] [--workloads long]
"""

import json
import resource
import subprocess
import sys
from pathlib import Path

from ..provision import CACHE
from .chart import chart

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def main() -> None:
    uv, environment, results = (
        Path(sys.executable).with_name("uv"),
        CACHE / "bench",
        CACHE / "bench.json",
    )
    subprocess.run(
        [uv, "venv", "-q", "--allow-existing", "-p", sys.executable, environment], check=True
    )
    install = [uv, "pip", "install", "-q", "-p", environment, "-r", HERE / "requirements.txt"]
    subprocess.run([*install, "--editable", ROOT], check=True)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    command = [environment / "bin/python", HERE / "run.py", "--json", results, *sys.argv[1:]]
    code = subprocess.run(command).returncode
    if not sys.argv[1:]:
        (ROOT / "docs/benchmarks.svg").write_text(chart(json.loads(results.read_text())))
    sys.exit(code)


main()
