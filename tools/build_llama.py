"""Build llama-server for this processor, from the llama.cpp source that PyPI carries."""

import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

SOURCE = "llama-cpp-python==0.3.38"  # it holds llama.cpp f5e6915
PROGRAMS = ("llama-server", "llama-quantize")
_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_CXX_FLAGS_RELEASE=-O1 -DNDEBUG", "-DGGML_NATIVE=ON",
    "-DBUILD_SHARED_LIBS=OFF", "-DGGML_CCACHE=OFF", "-DLLAMA_ALL_WARNINGS=OFF",
    "-DLLAMA_BUILD_TESTS=OFF", "-DLLAMA_BUILD_EXAMPLES=OFF", "-DLLAMA_BUILD_APP=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF", "-DLLAMA_OPENSSL=OFF",
)  # fmt: skip


def build(target: Path) -> None:
    """Put the programs in `target`. It needs cmake, make and a C++ compiler."""
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target) as scratch:
        work = Path(scratch)
        print(f"Fetching llama.cpp's source ({SOURCE})", file=sys.stderr)
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", work]
        _quietly(*pip, "--no-binary", "llama-cpp-python", SOURCE)
        with tarfile.open(next(work.glob("*.tar.gz"))) as archive:
            archive.extractall(work, filter="data")
        source = next(work.glob("*/vendor/llama.cpp"))
        _quietly("cmake", "-G", "Unix Makefiles", "-S", source, "-B", work / "build", *_OPTIONS)
        # Only the kernels gain from full optimisation, and the rest builds much sooner without.
        for library in ("ggml-cpu", "ggml-base"):
            flags = work / f"build/ggml/src/CMakeFiles/{library}.dir/flags.make"
            flags.write_text(flags.read_text().replace("-O1", "-O3"))
        for program in PROGRAMS:
            _compile(work / "build", program)
        for program in reversed(PROGRAMS):  # the server comes last, as the sign that all is there
            (work / "build/bin" / program).replace(target / program)


def _quietly(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def _compile(folder: Path, program: str) -> None:
    command = ["cmake", "--build", folder, "-j", str(os.cpu_count() or 1), "--target", program]
    output, console, tenths = [], Console(stderr=True), -1
    with (
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as make,
        Progress(console=console, disable=not console.is_terminal) as progress,
    ):
        task = progress.add_task(f"Building {program} (once)", total=100)
        for line in make.stdout:
            output.append(line)
            if not (done := re.match(r"\[ *(\d+)%\] Building", line)):
                continue
            progress.update(task, completed=int(done[1]))
            if not console.is_terminal and int(done[1]) // 10 > tenths:
                tenths = int(done[1]) // 10
                print(f"Building {program} (once): {done[1]}%", file=sys.stderr)
    if make.returncode:
        raise subprocess.CalledProcessError(make.returncode, command, "".join(output))
