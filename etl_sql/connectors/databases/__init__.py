"""Rows out of and into PostgreSQL, MySQL and SQLite. The ways in are `extract.extract` and `load.load`."""
