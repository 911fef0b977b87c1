"""What is written to a server and read from it, for each API."""
