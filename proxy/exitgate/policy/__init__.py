"""Pure decisions about names, addresses, rules and grants. No I/O, and no clock of its own."""
