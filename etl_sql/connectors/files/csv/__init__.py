"""Delimited text: where its table is, and which lines are rows."""
