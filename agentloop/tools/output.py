"""Turn a model's answer into the user's output type, or into a reason to send it back."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from jiter import from_json
from pydantic import PydanticUserError, TypeAdapter, create_model

from ..context import RunContext
from ..core.spec import FINAL_RESULT
from ..errors import ConfigError
from ..request import ToolSchema
from ..util.aio import call_off_loop
from ..util.secrets import without_secrets
from ..util.text import encodable
from .json_schema import InvalidArguments, inlined, validated
from .signature import wants_context

_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL | re.IGNORECASE)


class Objection(Exception):
    pass


class Output:
    def __init__(self, output_type: Any, validators: Sequence[Callable[..., Any]]) -> None:
        self.schema: ToolSchema | None = None
        self._validators = []
        if not isinstance(validators, Sequence) or not all(map(callable, validators)):
            raise ConfigError("validators must be a list of functions.")
        if isinstance(output_type, dict):
            raise ConfigError(
                "output_type is a Python type, such as a pydantic model, not a schema."
            )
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

    async def accept(self, answer: str | dict[str, Any], context: RunContext) -> Any:
        """The answer's value. Raises `Objection`, in words for the model, if it will not do."""
        try:
            value = self.parse(answer)
            for validator, injected in self._validators:
                arguments = [context if wanted else value for wanted in injected]
                if await call_off_loop(validator, *arguments) is not None:
                    raise ConfigError(
                        "A validator must return nothing. To send an answer back, it raises "
                        "ValueError with the reason."
                    )
        except ConfigError:
            raise
        except ValueError as reason:
            again = f"Call {FINAL_RESULT} with a better one." if self.schema else "Answer again."
            said = f"That answer was not accepted: {str(reason).rstrip('.')}. {again}"
            raise Objection(encodable(without_secrets(said))) from None
        return value

    def restore(self, answer: str | dict[str, Any]) -> Any:
        """The value of an answer that was accepted in another process or at another time."""
        try:
            return self.parse(answer)
        except InvalidArguments as error:
            raise ConfigError(f"The run's answer does not fit output_type now: {error}") from None
