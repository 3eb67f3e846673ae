"""Reads a CSV file as dbt reads a seed. None of it uses the reader of other files, whose rules differ.

dbt works out the types in Python. Then dbt-postgres inserts the values that Python has read, while dbt-duckdb has
DuckDB read the file again. So the two engines get the same types, but not always the same values.

`small.py` reads a file in Python. `large.py` has DuckDB read one, and shows Python only its unusual values. Both give
those to `columns.py`, so a type never depends on the size of the file.
"""
