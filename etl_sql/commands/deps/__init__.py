"""`deps`: installs dbt packages. Start at command.py."""
