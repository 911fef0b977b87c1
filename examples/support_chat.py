"""A support chat on FastAPI: python support_chat.py PORT, then open the address that it prints.

It needs the `ag-ui` extra, fastapi and uvicorn. Conversations are kept in support.db.
"""

import os
import secrets
import sys
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import FileResponse

from agentloop import Agent, Budget, RunContext, SQLiteJournal, ToolError, tool
from agentloop.ag_ui import create_app


@dataclass
class Customer:
    name: str
    paid: dict[str, int]  # euros, by order


CUSTOMERS = {"demo": Customer("Demo Customer", {"A17": 40, "B23": 15})}
TOKEN = os.environ.get("SUPPORT_TOKEN") or secrets.token_urlsafe()


def signed_in(request: Request) -> str | None:
    """Your application's own sign-in goes here."""
    given = request.headers.get("authorization", "").encode()
    return "demo" if secrets.compare_digest(given, f"Bearer {TOKEN}".encode()) else None


def customer_of(request: Request) -> Customer:
    return CUSTOMERS[signed_in(request) or ""]


@tool(requires_approval=True)
def refund(context: RunContext[Customer], order: str) -> str:
    """Cancel an order, and refund it in full.

    Args:
        order: The order's number, such as C42.
    """
    if order not in context.deps.paid:
        raise ToolError(f"The orders that can be refunded are: {list(context.deps.paid)}.")
    return f"Refunded {context.deps.paid.pop(order)} euros for order {order}."


model = os.environ.get("AGENTLOOP_MODEL", "local")
billing = Agent(
    model,
    name="billing",
    description="It handles all refunds and questions about payments.",
    deps_type=Customer,
    instructions=lambda context: (
        f"You handle refunds for {context.deps.name}, who has paid for these orders, in euros: "
        f"{context.deps.paid}. To refund an order, call the refund tool. Be brief."
    ),
    tools=[refund],
    reasoning_effort="auto",
)
front_desk = Agent(
    model,
    name="front_desk",
    deps_type=Customer,
    instructions="You are a shop's front desk. It is open from 9 to 5. You cannot refund an order "
    "yourself: for that, call transfer_to_billing. Be brief.",
    handoffs=[billing],
    reasoning_effort="auto",
    budget=Budget(total_tokens=100_000, steps=10),
    journal=SQLiteJournal("support.db"),
)

app = FastAPI()
app.mount("/agent", create_app(front_desk, user=signed_in, deps=customer_of))


@app.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_suffix(".html"))


if __name__ == "__main__":
    port = int(sys.argv[1])
    print(f"http://127.0.0.1:{port}/#{TOKEN}", flush=True)
    uvicorn.run(app, host="127.0.0.1", port=port)
