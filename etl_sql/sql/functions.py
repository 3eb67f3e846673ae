"""What is known about SQL functions without asking an engine."""

# Their result can change while every input stays the same.
VOLATILE = frozenset(
    """
    ago current_catalog current_connection_id current_database current_date current_localtime current_localtimestamp
    current_query current_query_id current_setting current_time current_timestamp current_transaction_id currval
    gen_random_uuid get_current_time get_current_timestamp getenv getvariable localtime localtimestamp nextval now
    random today transaction_timestamp txid_current uuid uuidv4 uuidv7 version
    clock_timestamp statement_timestamp timeofday curdate input_file_name monotonically_increasing_id rand randn randstr
    shuffle uniform unix_timestamp
    current_timezone pg_conf_load_time pg_postmaster_start_time random_normal setval uuid_generate_v1 uuid_generate_v4
    """.split()  # noqa: SIM905
)
CLOCK_KEYWORDS = frozenset({"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"})

# Table functions whose rows follow from their arguments alone.
GENERATORS = frozenset(
    """
    explode generate_series inline json_array_elements json_each json_tree jsonb_array_elements jsonb_each posexplode
    range regexp_split_to_table repeat repeat_row stack unnest
    """.split()  # noqa: SIM905
)

# Table functions whose rows follow from the content of the files in their first argument.
FILE_READERS = frozenset(
    """
    parquet_scan read_csv read_csv_auto read_json read_json_auto read_json_objects read_json_objects_auto read_ndjson
    read_ndjson_auto read_ndjson_objects read_parquet
    """.split()  # noqa: SIM905
)
# These take paths too, but also report on the files themselves.
FILE_INSPECTORS = frozenset({"glob", "parquet_metadata", "parquet_schema", "read_blob", "read_text", "sniff_csv"})

# Table functions that take the name of a table.
TABLE_TAKERS = frozenset({"histogram", "histogram_values", "pragma_show", "pragma_table_info", "query_table"})

# Functions that every project has, unless it defines its own: name, and all that follows it in CREATE MACRO.
SHIPPED = {
    "initcap": r"""(text) AS array_to_string(
        list_transform(
            regexp_extract_all(text, '[\pL\pM\pN]+|[^\pL\pM\pN]+'),
            lambda word: upper(word[1]) || lower(word[2:])
        ), '')""",
}
