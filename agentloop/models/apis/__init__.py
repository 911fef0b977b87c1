"""What is written to a server and read from it, for each API."""

from .base import Api
from .chat import ChatApi
from .responses import ResponsesApi

APIS: dict[str, Api] = {"chat": ChatApi(), "responses": ResponsesApi()}
