"""Which files can be read, by their names."""

_FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}
EXTENSIONS = tuple(_FORMATS)


def extension_of(name: str) -> str:
    return "." + name.lower().removesuffix(".gz").rpartition(".")[2]


def format_of(name: str) -> str | None:
    return _FORMATS.get(extension_of(name))
