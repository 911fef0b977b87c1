"""Turn a model's answer into the user's output type, or into a reason to send it back."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jiter import from_json
from pydantic import PydanticUserError, TypeAdapter, create_model

from .core.spec import FINAL_RESULT
from .errors import ConfigError
from .exchange import ToolSchema
from .run_context import RunContext
from .schema import InvalidArguments, inlined, validated
from .signature import wants_context
from .tools import invoke, is_async

_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL | re.IGNORECASE)


class Output:
    def __init__(self, output_type: Any, validators: Sequence[Callable[..., Any]]) -> None:
        self.schema: ToolSchema | None = None
        self._validators = []
        for validator in validators:
            parameters = [
                p for p in inspect.signature(validator).parameters.values() if p.default is p.empty
            ]
            self._validators.append((validator, [wants_context(p, validator) for p in parameters]))
        self.is_checked = bool(validators) or output_type not in (str, None)
        if output_type in (str, None):
            return
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(output_type)
            # Arguments are always an object, so any other type travels as its field `value`.
            self._wrapped = "properties" not in inlined(self._adapter.json_schema())
            if self._wrapped:
                self._adapter = TypeAdapter(create_model("Result", value=(output_type, ...)))
        except PydanticUserError as error:
            raise ConfigError(
                f"output_type {output_type!r} cannot come from JSON. Use a pydantic model, a "
                "dataclass or plain types."
            ) from error
        description = "Give your final answer. This ends the task."
        self.schema = ToolSchema(FINAL_RESULT, description, inlined(self._adapter.json_schema()))

    def parse(self, answer: str | dict[str, Any]) -> Any:
        if not self.schema:
            return answer
        if isinstance(answer, str):
            fenced = _FENCED.fullmatch(answer.strip())
            try:
                data = from_json((fenced[1] if fenced else answer).encode(), allow_inf_nan=False)
            except ValueError:
                data = answer
            if self._wrapped and not (isinstance(data, dict) and data.keys() == {"value"}):
                data = {"value": data}
            if not isinstance(data, dict):
                raise InvalidArguments("it is not a JSON object")
            answer = data
        value = validated(self._adapter, answer)
        return value.value if self._wrapped else value

    async def objection(self, answer: str | dict[str, Any], context: RunContext) -> str | None:
        """Why the answer cannot be accepted, in words for the model."""
        again = f"Call {FINAL_RESULT} with a better one." if self.schema else "Answer again."
        try:
            value = self.parse(answer)
            for validator, injected in self._validators:
                arguments = [context if wanted else value for wanted in injected]
                verdict = await invoke(partial(validator, *arguments), not is_async(validator))
                if verdict is False and value is not False:
                    raise ValueError("it failed a check")
                if not (verdict is None or verdict is True or verdict == value):
                    raise ConfigError(
                        "A validator returns nothing to accept an answer, and raises ValueError "
                        f"with a reason to send it back. This returned a {type(verdict).__name__}."
                    )
        except ConfigError:
            raise
        except ValueError as reason:
            return f"That answer was not accepted: {str(reason).rstrip('.')}. {again}"
        return None
