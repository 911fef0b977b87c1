"""What a command may see and change, as arguments for the platform's sandbox."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

HIDDEN_NOTICE = Path(__file__).with_name("hidden.txt")
BUBBLEWRAP_TRIAL = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":"]
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store", "opt/homebrew")
# Not all of /etc, which also holds host keys, password hashes and registry tokens.
_SETTINGS = (
    "alternatives", "ld.so.*", "passwd", "group", "nsswitch.conf", "hosts", "resolv.conf",
    "localtime", "timezone", "os-release", "debian_version", "mime.types", "protocols", "services",
    "ssl/certs", "ssl/openssl.cnf", "ssl/cert.pem", "ca-certificates", "pki/ca-trust",
    "pki/tls/certs", "crypto-policies", "java*", "python3*", "perl", "php", "R", "fonts",
    "terminfo", "maven/m2.conf", "maven/logging",
)  # fmt: skip
_IN_HOME = (
    ".pyenv", ".nvm/versions", ".rustup", ".cargo/bin", ".cargo/registry", ".rbenv", ".volta",
    ".asdf", ".sdkman/candidates", "go/pkg/mod", ".m2/repository", ".local/share/uv/python",
    ".local/share/uv/tools", ".local/share/pipx/venvs", ".local/share/mise/installs",
)  # fmt: skip
_PROGRAMS = ("python3", "python", "node", "npm", "go", "java", "ruby")
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
_TOOLCHAIN_IF = (
    "pyvenv.cfg",
    "lib*/python3*",
    "lib/node_modules",
    "lib/ruby",
    "lib*/*.so*",
    "lib/*.jar",
)
_WHOLE_PREFIX_IF = ("conda-meta", "pkg/tool", "lib/jvm.cfg", "include/node")
_MACOS_SYSTEM = (
    "/System", "/Library", "/Applications/Xcode.app", "/private/etc", "/private/var/db/timezone",
    "/private/var/select", "/dev",
)  # fmt: skip


@dataclass
class Policy:
    readable: Sequence[str]
    writable: Sequence[str]
    frozen: Sequence[str] = ()
    """Read-only, though inside a writable folder."""
    hidden: Sequence[str] = ()
    network: bool = False
    replaced: Mapping[str, str] = field(default_factory=dict)
    """For a folder or file, the one to show in its place. Without bubblewrap it is only hidden."""


@cache
def _works(program: str, *trial: str) -> bool:
    """Installed is not enough: containers and some distributions forbid what it needs."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run([program, *trial], capture_output=True, timeout=10).returncode == 0
    return False


def find_sandbox() -> str | None:
    trial = BUBBLEWRAP_TRIAL
    if sys.platform == "darwin":
        trial = ["-p", "(version 1)(allow default)", "/usr/bin/true"]
    program = shutil.which("sandbox-exec" if sys.platform == "darwin" else "bwrap")
    return program if program and _works(program, *trial) else None


def is_bubblewrap(sandbox: str) -> bool:
    return Path(sandbox).name != "sandbox-exec"


def confined(sandbox: str, policy: Policy, scratch: str, options: Sequence[str] = ()) -> list[str]:
    """The arguments that go before a command.

    `scratch` is its private temporary folder, and `options` are more options for bubblewrap.
    """
    if not is_bubblewrap(sandbox):
        return [sandbox, "-p", _profile(policy, scratch)]
    command = [sandbox, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    command += options
    command += ["--share-net"] if policy.network else []
    command += ["--proc", "/proc", "--dev", "/dev", "--bind", scratch, "/tmp"]
    # Commands share their /tmp. One could leave a link on the way to the next one's mounts, unless
    # that way is itself a mount.
    for folder in _ways_through_tmp([*policy.readable, *policy.writable, str(Path.home())]):
        command += ["--tmpfs", folder]
    command += ["--tmpfs", str(Path.home())] if Path.home() != Path("/") else []
    mounts = [(path, "--ro-bind-try") for path in (*policy.readable, *policy.frozen)]
    # Outer folders first, so that what is said of an inner one holds.
    for path, how in sorted(mounts + [(p, "--bind") for p in policy.writable], key=lambda m: m[0]):
        command += [how, path, path]
    for path in policy.hidden:
        command += ["--ro-bind", str(HIDDEN_NOTICE), path]
    for path, stand_in in policy.replaced.items():
        command += ["--ro-bind", stand_in, path]
    return [*command, "--remount-ro", "/", "--chdir", policy.writable[0], "--"]


def _ways_through_tmp(paths: Sequence[str]) -> list[str]:
    below = (path.split("/") for path in paths if path.startswith("/tmp/"))
    return sorted({f"/tmp/{parts[2]}" for parts in below if len(parts) > 3})


def _profile(policy: Policy, scratch: str) -> str:
    def under(*paths: str) -> str:
        quoted = (json.dumps(os.path.realpath(path), ensure_ascii=False) for path in paths)
        return " ".join(f"(subpath {path})" for path in quoted)

    temporary = (scratch, "/dev/null", "/dev/fd")
    hidden = (*policy.hidden, *policy.replaced)
    rules = [
        "(version 1) (deny default) (allow process-fork process-exec sysctl-read)",
        "(allow signal (target same-sandbox)) (allow file-read-metadata)",
        '(allow file-read* (literal "/"))',
        '(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))',
        f"(allow file-read* {under(*_MACOS_SYSTEM, *policy.readable)})",
        f"(allow file-read* file-write* {under(*policy.writable, *temporary)})",
        f"(deny file-write* {under(*policy.frozen)})" if policy.frozen else "",
        f"(deny file-read* file-write* {under(*hidden)})" if hidden else "",
        "(allow network* system-socket)" if policy.network else "",
    ]
    return "\n".join(rules)


def toolchains(root: Path) -> list[str]:
    """The system, and the compilers and interpreters that the user and the project rely on."""
    home = Path.home()
    found = [Path("/", name) for name in _SYSTEM] + [home / name for name in _IN_HOME]
    found += [path for pattern in _SETTINGS for path in Path("/etc").glob(pattern)]
    for folder in _program_folders(root):
        found += [folder, *_installation_of(folder, home)]
    safe = {path for path in found if _is_safe_to_show(path, root, home)}
    safe |= {Path("/usr")}  # even if the project is in it
    return sorted(str(path) for path in safe if safe.isdisjoint(path.parents))


def _installation_of(folder: Path, home: Path) -> Iterator[Path]:
    """What the programs in `folder` need beside it, such as their libraries."""
    if folder.name not in ("bin", "shims"):
        return
    prefix = folder.parent
    if prefix != home / ".local" and _has_any(prefix, _WHOLE_PREFIX_IF):
        yield prefix
    if prefix != home and _has_any(prefix, _TOOLCHAIN_IF):
        yield from (prefix / part for part in _PARTS)


def _has_any(folder: Path, patterns: Sequence[str]) -> bool:
    return any(any(folder.glob(pattern)) for pattern in patterns)


def _is_safe_to_show(path: Path, root: Path, home: Path) -> bool:
    if not path.exists() or path.is_relative_to(root):
        return False
    return not any(private.is_relative_to(path.resolve()) for private in (home, root))


def _program_folders(root: Path) -> Iterator[Path]:
    # Nothing in the project is trusted to name a folder, since a command could have planted it.
    on_path = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    outside = [folder for folder in on_path if not folder.is_relative_to(root)]
    yield from outside
    yield Path(sys.base_prefix, "bin")
    for name in _PROGRAMS:
        if program := shutil.which(name, path=os.pathsep.join(map(str, outside))):
            yield Path(program).resolve().parent
    # The one exception: a virtual environment's interpreter, if it is a real Python installation.
    for link in root.glob("*/bin/python"):
        folder = link.resolve().parent
        if folder.name == "bin" and any(folder.parent.glob("lib/python3*/os.py")):
            yield folder
