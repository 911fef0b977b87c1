"""A private network that several sandboxes share, so that one command can reach another's server.

Bubblewrap can make a network but cannot join one. So one is made and held open here, and each
sandbox is started inside it by util-linux's `nsenter`.
"""

from __future__ import annotations

import os
import shutil
import subprocess
from contextlib import ExitStack, suppress

from .sandbox import BUBBLEWRAP_TRIAL

_TELL_AND_WAIT = ("/bin/sh", "-c", "echo $$; read -r _")


def shared_loopback(bubblewrap: str, held: ExitStack) -> list[str]:
    """What goes before a sandbox's command, while `held` is open. Empty where it cannot be had."""
    if not (nsenter := shutil.which("nsenter", path=os.defpath)):
        return []
    maker = [bubblewrap, "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", *_TELL_AND_WAIT]
    joining = [nsenter, "--preserve-credentials"]
    pipes = subprocess.PIPE
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        with subprocess.Popen(maker, stdin=pipes, stdout=pipes, stderr=pipes) as process:
            assert process.stdout
            pid = int(process.stdout.readline())
            for kind in ("user", "net"):
                held.callback(
                    os.close, descriptor := os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
                )
                joining.append(f"--{kind}=/proc/{os.getpid()}/fd/{descriptor}")
        trial = [*joining, bubblewrap, *BUBBLEWRAP_TRIAL]
        subprocess.run(trial, capture_output=True, timeout=10, check=True)
        return joining
    return []
