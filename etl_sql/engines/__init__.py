"""Engines run SQL. They know nothing of nodes, candidates or publishing."""
