"""A call's id is unique in its run. In a request it must be so across turns too."""

from dataclasses import replace

from ...messages import Message


def unused_id(wanted: str, taken: set[str]) -> str:
    """This id or another, which is then taken."""
    call_id, number = wanted, len(taken)
    while not call_id or "/" in call_id or call_id in taken:
        call_id, number = f"call{number:05d}", number + 1
    taken.add(call_id)
    return call_id


class CallIds:
    """Some servers give the first call of every reply the same id."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._renamed: dict[str | None, str] = {}

    def made_unique(self, message: Message) -> Message:
        if message.tool_call_id in self._renamed:
            return replace(message, tool_call_id=self._renamed[message.tool_call_id])
        if not (calls := message.tool_calls):
            return message
        repeats = [call.id for call in calls if call.id in self._taken]
        self._taken.update(call.id for call in calls)
        self._renamed = {call_id: unused_id(call_id, self._taken) for call_id in repeats}
        if not repeats:
            return message
        renamed = (replace(call, id=self._renamed.get(call.id, call.id)) for call in calls)
        return replace(message, tool_calls=tuple(renamed))
