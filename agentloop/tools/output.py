"""Turn a model's answer into the user's output type, or into a reason to send it back."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from jiter import from_json
from pydantic import BaseModel, PydanticUserError, TypeAdapter, create_model

from ..context import RunContext
from ..core.spec import FINAL_RESULT
from ..errors import ConfigError
from ..markup.arguments import fitted
from ..request import ToolSchema
from ..util.aio import call_off_loop
from ..util.secrets import without_secrets
from ..util.text import encodable
from .json_schema import InvalidArguments, for_pydantic, inlined, validated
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
            output_type = for_pydantic(output_type)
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
        readings = self._readings(answer)
        for reading in readings[:-1]:
            with suppress(InvalidArguments):
                return self._value_of(reading)
        return self._value_of(readings[-1])

    def _readings(self, answer: str | dict[str, Any]) -> list[dict[str, Any]]:
        """What an answer may mean, the likeliest first: text may spell out a value."""
        assert self.schema
        if isinstance(answer, dict):
            spelt = (
                self._wrapped
                and isinstance(text := answer.get("value"), str)
                and text.lstrip()[:1] in "{["
            )
            return (
                [fitted(answer, self.schema.parameters, ["value"]), answer] if spelt else [answer]
            )
        fenced = _FENCED.fullmatch(answer.strip())
        try:
            data = from_json((fenced[1] if fenced else answer).encode(), allow_inf_nan=False)
        except ValueError:
            data = answer
        if self._wrapped and not (isinstance(data, dict) and data.keys() == {"value"}):
            return [{"value": data}, {"value": answer}]
        if not isinstance(data, dict):
            raise InvalidArguments("it is not a JSON object")
        return [data]

    def _value_of(self, arguments: dict[str, Any]) -> Any:
        assert self.schema
        value = validated(self._adapter, self.schema.parameters, arguments)
        return value.value if self._wrapped else value

    def _check_it_says_something(self, answer: str | dict[str, Any], value: Any) -> None:
        """With a default for each field, even an echo of the schema would validate."""
        assert self.schema
        fields = self.schema.parameters.get("properties", {})
        if isinstance(value, BaseModel):
            is_empty = type(value).model_fields and not value.model_fields_set - set(
                value.model_extra or ()
            )
        else:
            is_empty = (
                not self._wrapped
                and fields
                and not fields.keys()
                & fitted(self._readings(answer)[0], self.schema.parameters).keys()
            )
        if is_empty:
            raise InvalidArguments("it has none of the fields. Give each one, even if it is empty")

    async def accept(self, answer: str | dict[str, Any], context: RunContext) -> Any:
        """The answer's value. Raises `Objection`, in words for the model, if it will not do."""
        try:
            value = self.parse(answer)
            if self.schema:
                self._check_it_says_something(answer, value)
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
