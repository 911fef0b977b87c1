"""A tool file: agentloop run "What is the weather in Paris?" --tools examples/weather_tools.py"""

from agentloop import tool


@tool
def get_weather(city: str) -> dict[str, object]:
    """Get the current weather for a city.

    Args:
        city: The city's name.
    """
    return {"tempC": 18, "sky": "clear"}  # a stand-in for a weather service
