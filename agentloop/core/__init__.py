"""Pure decisions: facts fold into a state, and the state says what to do next."""
