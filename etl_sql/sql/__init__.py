"""Pure functions over SQL: text in, text or plain data out."""
