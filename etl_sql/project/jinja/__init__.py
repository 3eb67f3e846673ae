"""Jinja with the names that dbt has. It is loaded only when a template is not in the cache."""
