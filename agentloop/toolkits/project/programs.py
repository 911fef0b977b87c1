"""Find the project's scripts that a command line runs, as against the files that it only reads.

This reads words and is no shell. It follows shell scripts, and the make targets and npm scripts
that are named.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_VARIABLE = re.compile(r"\$\((?:dirname[^()]*|(\w+))\)|\$\{(\w+)[^{}]*\}")
_SEPARATOR = re.compile(r"[;&|()`\n]")
_LEADS_TO_A_COMMAND = re.compile(
    r"-.*|\w+=.*|[\d.]+[smh]?|[!{]|if|then|else|elif|do|while|until|exec|env|time|timeout|nice"
    r"|command|xvfb-run|uvx?|poetry|pdm|pipenv|hatch|bundle|npx|run"
)
_RUNS_A_SCRIPT = re.compile(
    r"\$?(?:python[\d.]*|(?:ba|z|da)?sh|source|\.|node|tsx|deno|bun|ruby|perl|php|Rscript|coverage)",
    re.IGNORECASE,
)
_RULE = re.compile(r"^([^\s:#=][^:#=\n]*):(?!=)(.*)\n((?:[ \t].*\n?|\n)*)", re.MULTILINE)
_RECIPES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile")}
_PACKAGE_MANAGERS = ("npm", "yarn", "pnpm")


class Programs:
    def __init__(self, root: Path, paths: Collection[str], text_of: Callable[[str], str]) -> None:
        self._root, self._text_of = root, text_of
        self._by_name: dict[str, list[str]] = {}
        for path in paths:
            self._by_name.setdefault(path.rpartition("/")[2], []).append(path)
        self._followed: set[str] = set()

    def run_by(self, script: str) -> Iterator[str]:
        """Their paths, and those that a new file could take to be run in their place."""
        if script in self._followed:
            return
        self._followed.add(script)
        plain = _VARIABLE.sub(lambda found: f"${found[1] or found[2] or 'HERE'}", script)
        for command in _SEPARATOR.split(plain.replace("\\\n", " ")):
            yield from self._of_command(re.sub("[\"'@]", "", command).split())

    def _of_command(self, words: list[str]) -> Iterator[str]:
        while words and _LEADS_TO_A_COMMAND.fullmatch(words[0]):
            words = words[1:]
        if not words:
            return
        name, arguments = words[0].rpartition("/")[2], words[1:]
        if name in _RECIPES:
            yield from self._of_recipes(_RECIPES[name], arguments)
        elif name in _PACKAGE_MANAGERS:
            yield from self._of_package_scripts(arguments)
        elif name.lower().lstrip("$") == "pytest":
            if not any(each.startswith("--doctest") for each in arguments):
                yield from (path for each in arguments for path in self._paths(each))
        elif _RUNS_A_SCRIPT.fullmatch(name):
            yield from self._of_interpreter(arguments)
        elif "/" in words[0] or "." in name:
            yield from self._script(words[0])

    def _of_interpreter(self, arguments: list[str]) -> Iterator[str]:
        for at, word in enumerate(arguments):
            rest = arguments[at + 1 :]
            if word == "-m" and rest:
                module = rest[0].replace(".", "/")
                yield from (f"{module}.py", f"{module}/__main__.py")
                yield from self._of_command(rest) if rest[0] in ("pytest", "coverage") else ()
                return
            if re.fullmatch("-[a-z]*c", word):
                yield from self._of_command(rest)
                return
            if word in ("--check", "-n", "-l"):  # the file is only parsed
                return
            if self._paths(word):
                yield from self._script(word)
                return

    def _script(self, word: str) -> Iterator[str]:
        for path in self._paths(word):
            yield path
            if PurePosixPath(path).suffix in ("", ".sh", ".bash"):
                yield from self.run_by(self._text_of(path))

    def _of_recipes(self, files: tuple[str, ...], arguments: list[str]) -> Iterator[str]:
        yield from files
        named = [path for each in arguments for path in self._paths(each)] * ("-f" in arguments)
        yield from named
        rules = _RULE.findall("\n".join(map(self._text_of, named or files)) + "\n")
        first = [names.split()[0] for names, _, _ in rules if names[0] != "."][:1]
        targets = [each for each in arguments if re.fullmatch(r"[^-=][^=]*", each)] or first
        for target in targets:  # the list grows by what each one needs
            for names, needs, recipe in rules:
                if target in names.split():
                    targets += [each for each in needs.split() if each not in targets]
                    yield from self.run_by(recipe)

    def _of_package_scripts(self, arguments: list[str]) -> Iterator[str]:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            scripts = json.loads(self._text_of("package.json"))["scripts"]
            for name in (when + each for each in arguments for when in ("pre", "", "post")):
                yield from self.run_by(scripts.get(name, ""))

    def _paths(self, word: str) -> list[str]:
        """Any folder may be the working one by then, so a path is matched by its end."""
        path = re.sub(r"^(?:\$\w+/|\.\.?/)+|::.*", "", word.removeprefix(f"{self._root}/"))
        namesakes = self._by_name.get(path.rpartition("/")[2], ())
        return [each for each in namesakes if f"/{each}".endswith(f"/{path}")]
