"""What a coding agent needs beside its tools: a briefing, a check, and a record of its changes."""
