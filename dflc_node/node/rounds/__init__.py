"""When to train, propose and close a round. None of it affects safety."""
