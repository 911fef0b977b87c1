"""The limits that a user sets, and the ledger that shares them out."""
