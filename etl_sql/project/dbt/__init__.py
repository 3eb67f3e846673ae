"""What only a dbt project or package needs."""
