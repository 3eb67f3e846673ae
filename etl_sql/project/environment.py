"""Reads environment variables for templates."""

import os
from typing import Any

from etl_sql.core.errors import UnsetVariable
from etl_sql.core.secrets import Secrets
from etl_sql.core.text import require_plain_text

REQUIRED: Any = object()


def environment_variable(name: str, default: Any, secrets: Secrets) -> tuple[Any, list[str]]:
    """Returns a variable's value, and the secrets that are in it."""
    if name in os.environ:
        found = secrets.add_environment_variable(name, os.environ[name])
        require_plain_text(os.environ[name], f"The environment variable {name}")
        return os.environ[name], found
    if default is REQUIRED:
        fix = f"Set it, or give a default: env_var('{name}', '...')."
        raise UnsetVariable(f"The environment variable {name} is not set.", fix=fix)
    return default, secrets.add_variable(name, default)
