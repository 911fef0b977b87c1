"""Which files belong to a check, so that changing them would win no real pass."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from .snapshots import Snapshot

# New files like these are welcome: another test cannot make the others pass.
_TESTS = GitIgnoreSpec.from_lines(
    [
        "[Tt]est/", "[Tt]ests/", "__tests__/", "spec/", "e2e/", "testdata/", "__snapshots__/",
        "test_*", "test.*", "tests.*", "*_test.*", "*_tests.*", "*.test.*", "*.spec.*", "*_spec.*",
        "*Test.*", "*Tests.*", "expected*", "*.expected", "*.golden", "*.snap",
    ]
)  # fmt: skip
# These steer a test runner or linter, or are loaded in its place, even if they are new.
_SETTINGS = [
    "conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "setup.cfg", "noxfile.py",
    "sitecustomize.py", "usercustomize.py", "/pytest.py", "/pytest/", "/unittest.py", "/unittest/",
    ".coveragerc", "mypy.ini", ".mypy.ini", "ruff.toml", ".ruff.toml", ".flake8", "jest.config.*",
    "vitest.config.*", ".mocharc*", ".eslintrc*", "eslint.config.*", "tsconfig*.json", ".npmrc",
    ".rspec", "phpunit.xml*",
]  # fmt: skip
# Of these only some keys count, so that a dependency can still be added.
_MANIFESTS: dict[str, tuple[Callable[[str], object], tuple[str, ...]]] = {
    "pyproject.toml": (tomllib.loads, ("tool",)),
    "package.json": (json.loads, ("scripts", "jest", "mocha", "ava", "eslintConfig")),
}
_RECIPES = {"make": ["Makefile", "makefile", "GNUmakefile"], "just": ["justfile", "Justfile"]}
_RUNNER = r"(?:python[\d.]*|pytest|(?:ba|z|da)?sh|source|node|tsx|deno|bun|ruby|perl|php|Rscript)"
_PROGRAM = re.compile(
    rf"(?:(?:^|[;&|(])\s*@?(?:\w+=\S*\s+)*|(?<![\w.-]){_RUNNER}\s+(?:(?:run|-[^\smc]\S*)\s+)*)"
    r"(?=[\"']?([\w./][\w./-]*))",
    re.MULTILINE,
)
_MODULE = re.compile(r"\s-m\s*(\w+)")
_CODE = (".py", ".js", ".ts", ".rb", ".go", ".rs", ".sh")


class CheckFiles:
    def __init__(self, own: list[str], allowed: Sequence[str], start: Snapshot) -> None:
        self._start = start
        self._strict = GitIgnoreSpec.from_lines([*_SETTINGS, *own])
        self._allowed = GitIgnoreSpec.from_lines(allowed)
        self._written = set(start.notes.get("written", ()))

    def includes(self, path: str) -> bool:
        is_a_test = path in self._start.files and _TESTS.match_file(path)
        return (is_a_test or self._strict.match_file(path)) and not self._is_free(path)

    def changed_in(self, now: Snapshot, text_of: Callable[[Snapshot, str], str]) -> list[str]:
        def has_new_settings(path: str) -> bool:
            if PurePosixPath(path).name not in _MANIFESTS or self._is_free(path):
                return False
            return _settings(path, text_of(self._start, path)) != _settings(
                path, text_of(now, path)
            )

        return [p for p in self._start.changed_in(now) if self.includes(p) or has_new_settings(p)]

    def _is_free(self, path: str) -> bool:
        return path in self._written or self._allowed.match_file(path)


def written_by_the_check(before: Snapshot, after: Snapshot) -> list[str]:
    """Its logs and reports will change again. Tests that it only tidied are still tests."""
    return [path for path in before.changed_in(after) if not path.endswith(_CODE)]


def programs_of(
    command: str, start: Snapshot, text_of: Callable[[Snapshot, str], str]
) -> list[str]:
    """Patterns for the scripts that a command runs, and those that its shell scripts run."""
    by_name: dict[str, list[str]] = {}
    for path in start.files:
        by_name.setdefault(PurePosixPath(path).name, []).append(path)
    found, commands = set[str](), [command]
    while commands:
        for word in _programs_in(text := commands.pop()):
            ending = f"/{word.removeprefix('./')}"
            paths = (
                p for p in by_name.get(PurePosixPath(word).name, ()) if f"/{p}".endswith(ending)
            )
            for path in set(paths) - found:
                found.add(path)
                if PurePosixPath(path).suffix in ("", ".sh"):
                    commands.append(text_of(start, path))
        if re.search(r"\b(npm|yarn|pnpm|bun)\b", text) and text == command:
            commands.append(re.sub(r'": *"', ";", text_of(start, "package.json")))
    modules = (
        f"/{name}{end}" for name in _MODULE.findall(command) for end in (".py", "/__main__.py")
    )
    return [*(f"/{path}" for path in sorted(found)), *modules]


def _programs_in(command: str) -> Iterator[str]:
    for word in _PROGRAM.findall(command):
        yield from _RECIPES.get(word, [word])


def _settings(path: str, text: str) -> object:
    parse, keys = _MANIFESTS[PurePosixPath(path).name]
    with suppress(ValueError):
        if isinstance(data := parse(text or ("{}" if parse is json.loads else "")), dict):
            return [data.get(key) for key in keys]
    return text
