"""Which files can be read, by their names."""

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".psv", ".tab"), "csv"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".geojson"), "json"),
    ".parquet": "parquet",
    ".xlsx": "xlsx",
    ".zip": "zip",
}
EXTENSIONS = tuple(_FORMATS)
# What `format` may be set to.
FORMAT_NAMES = tuple(f"{extension[1:]}{packed}" for packed in ("", ".gz") for extension in EXTENSIONS)
_NOTE_NAMES = ("readme", "license", "licence", "notice")
_NOTE_EXTENSIONS = (".md", ".rst", ".yml", ".yaml")


def extension_of(name: str) -> str:
    return "." + name.lower().removesuffix(".gz").rpartition(".")[2]


def format_of(name: str) -> str | None:
    return _FORMATS.get(extension_of(name))


def is_note(path: str) -> bool:
    """Tells whether a file among data files is only about them, as a README or a licence is."""
    name = path.rpartition("/")[2].lower()
    if format_of(name) and not name.endswith(".txt"):
        return False
    return name.partition(".")[0] in _NOTE_NAMES or name.endswith(_NOTE_EXTENSIONS)
