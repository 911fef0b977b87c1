"""Spans, metrics and logs. Nothing here loads or runs until the application asks for it."""
