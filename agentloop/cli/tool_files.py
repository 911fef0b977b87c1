"""Load the tools in a Python file, for `--tools`."""

import importlib.machinery
import importlib.util
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import ConfigError
from ..tools.tool import BaseTool


def load_tools(file: Path) -> list[Any]:
    """A file's `tools` list; or else its `@tool` functions; or else its public functions."""
    module = _load(file)
    values = vars(module)
    if isinstance(values.get("tools"), list | tuple):
        return list(values["tools"])
    found: list[Any] = [value for value in values.values() if isinstance(value, BaseTool)]
    found = found or [value for key, value in values.items() if _is_public(key, value, module)]
    if not found:
        raise ConfigError(f"{file} has no tools. Define a function, or a list named `tools`.")
    return list(dict.fromkeys(found))


def load_function(file: Path, name: str) -> Any:
    if not file.is_file():
        raise ConfigError(f"There is no file {file}.")
    if not callable(function := getattr(_load(file), name, None)):
        raise ConfigError(f"{file} must define a function named {name}.")
    return function


def _is_public(name: str, value: Any, module: ModuleType) -> bool:
    is_function = callable(value) and inspect.isfunction(inspect.unwrap(value))
    return is_function and value.__module__ == module.__name__ and not name.startswith("_")


def _load(file: Path) -> ModuleType:
    if not file.is_file():
        raise ConfigError(f"There is no tool file {file}. --tools takes a Python file.")
    name = f"agentloop_tools_{len(sys.modules)}"
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.resolve().parent))  # for its own imports
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
        where = f"{file}, line {frames[-1].lineno}" if frames else file
        if file.read_bytes().startswith((b"\xff\xfe", b"\xfe\xff")):
            raise ConfigError(f"{file} is saved as UTF-16. Save it as UTF-8.") from error
        raise ConfigError(f"Cannot load {where}: {type(error).__name__}: {error}") from error
    return module
