"""Descriptions, with the text of the docs blocks that they name."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from etl_sql.core.errors import Problems
from etl_sql.project.discovery import files_under, read_files, with_suffix
from etl_sql.project.settings import Settings
from etl_sql.project.yaml_file import as_text

_DOCS_BLOCK = re.compile(r"\{%-?\s*docs\s+(\w+)\s*-?%\}(.*?)\{%-?\s*enddocs\s*-?%\}", re.DOTALL)
_DOC_CALL = re.compile(r"""\{\{-?\s*doc\(\s*(?:["']\w+["']\s*,\s*)?["'](\w+)["']\s*\)\s*-?\}\}""")


class Descriptions:
    """No other template in a description is filled in, so no secret is either."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def of(self, entry: Mapping[str, Any]) -> str:
        """A call of a block that does not exist stays as it is, where the reader can see it."""
        text = "" if entry.get("description") is None else as_text(entry["description"])
        return _DOC_CALL.sub(lambda call: self._blocks.get(call[1], call[0]), text).strip()

    @cached_property
    def _blocks(self) -> dict[str, str]:
        root = self._settings.root
        paths = []
        for package in reversed(self._settings.packages):
            paths += [path for own in package.paths(root).values() for path in own]
            paths += [
                path
                for folder in package.file.texts("docs-paths")
                for path in files_under(root, package.folder + folder)
            ]
        files = read_files(root, with_suffix(paths, ".md"), Problems())  # One that cannot be read has no blocks.
        return {name: text.strip() for file in files for name, text in _DOCS_BLOCK.findall(file.text)}
