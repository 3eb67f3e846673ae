"""Loads files through the reader alone, and follows the advice in its messages."""

from typing import NamedTuple

import pytest
import yaml

from etl_sql.connectors.files.base import DataFile
from etl_sql.connectors.files.load import load_files
from etl_sql.core.errors import EtlError, Problems
from etl_sql.core.text import TextFile
from etl_sql.project import yaml_file
from etl_sql.project.file_options import read_file_options


class Table(NamedTuple):
    types: dict
    rows: list  # every value as text
    notes: str
    bad_rows: list

    def column(self, index=0):
        return list(self.types.values())[index], [row[index] for row in self.rows]


class Loader:
    def __init__(self, engine, folder):
        self.engine, self.folder = engine, folder

    def __call__(self, *contents, name="data.csv", **settings):
        files = []
        for number, content in enumerate(contents):
            path = self.folder / f"{number or ''}{name}"
            if content is not None:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
            files.append(DataFile(path, path.name))
        problems = Problems()
        options = read_file_options([yaml_file.parse(TextFile("project.yml", yaml.safe_dump(settings)), problems)])
        problems.raise_any()
        loaded = load_files(self.engine.execute, files, options, ("seeds", "data"), "t", "bad")
        rows = self.engine.execute("select columns(*)::text from t")
        assert loaded.rows == len(rows)
        bad_rows = self.engine.execute("select _line, _text, _failed_rules from bad")
        return Table(self.engine.columns("from t"), rows, "\n".join(loaded.notes), bad_rows)

    def refusal(self, *contents, **settings):
        with pytest.raises(EtlError) as raised:
            self(*contents, **settings)
        return str(raised.value)

    def advice(self, message):
        return yaml.safe_load(message.split("project.yml:\n")[1])["seeds"]["data"]
