"""Which files belong to a check, so that changing them would win no real pass."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Callable, Sequence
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
_CHECKERS = (
    "pytest", "coverage", "tox", "poe", "mypy", "pyright", "ty", "ruff", "pylint", "black", "isort",
)  # fmt: skip
_PACKAGE_KEYS = ("scripts", "jest", "mocha", "ava", "eslintConfig")
_CODE = (".py", ".js", ".ts", ".rb", ".go", ".rs", ".sh")
_BUILT = (".o", ".obj", ".class", ".log")


class CheckFiles:
    def __init__(
        self,
        protect: Sequence[str],
        allowed: Sequence[str],
        start: Snapshot,
        text_of: Callable[[Snapshot, str], str],
    ) -> None:
        self._start, self._text_of = start, text_of
        self._strict = GitIgnoreSpec.from_lines([*_SETTINGS, *protect])
        self._allowed = GitIgnoreSpec.from_lines(allowed)
        self._programs = set(start.notes.get("programs", ()))
        self._written = set(start.notes.get("written", ()))

    def includes(self, path: str) -> bool:
        is_a_test = _TESTS.match_file(path) and (path in self._start.files or self._shadows(path))
        is_the_checks = is_a_test or path in self._programs or self._strict.match_file(path)
        return is_the_checks and not self._is_free(path)

    def changed_in(self, now: Snapshot) -> list[str]:
        return [
            path
            for path in self._start.changed_in(now)
            if (self.includes(path) and not self._is_built(path, now))
            or self._has_new_settings(path, now)
        ]

    def _is_free(self, path: str) -> bool:
        return path in self._written or self._allowed.match_file(path)

    def _shadows(self, path: str) -> bool:
        """Python's test runners import from the tests' folder first."""
        name = PurePosixPath(path).name
        if not name.endswith(".py") or name == "__init__.py":
            return False
        namesakes = (each for each in self._start.files if f"/{each}".endswith(f"/{name}"))
        return not all(map(_TESTS.match_file, namesakes))

    def _is_built(self, path: str, now: Snapshot) -> bool:
        """A compiled test changes with the code that it tests."""
        sides = [each for each in (self._start, now) if path in each.files]
        are_programs = (
            s.files[path].mode & 0o100 and "\0" in self._text_of(s, path) for s in sides
        )
        return path.endswith(_BUILT) or all(are_programs)

    def _has_new_settings(self, path: str, now: Snapshot) -> bool:
        """Of a manifest only some keys count, so that a dependency can still be added."""
        name = PurePosixPath(path).name
        if name not in ("pyproject.toml", "package.json") or self._is_free(path):
            return False
        before, after = (_settings(name, self._text_of(each, path)) for each in (self._start, now))
        return before != after


def written_by_the_check(before: Snapshot, after: Snapshot) -> list[str]:
    """Its logs and reports will change again. Tests that it only tidied are still tests."""
    return [path for path in before.changed_in(after) if not path.endswith(_CODE)]


def _settings(name: str, text: str) -> object:
    with suppress(ValueError, AttributeError):
        if name == "package.json":
            return list(map(json.loads(text or "{}").get, _PACKAGE_KEYS))
        return list(map(tomllib.loads(text).get("tool", {}).get, _CHECKERS))
    return text
