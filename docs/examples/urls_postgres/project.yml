# URLs and their domains, built inside PostgreSQL, in a schema named from the project and a version.
#   POSTGRES_URL=postgresql://user:password@host/db etl-sql build --vars '{version: 2024}'
name: urls

targets:
  warehouse:
    database: "{{ env_var('POSTGRES_URL') }}"
    schema: "{{ project_name }}_{{ var('version', 2023) }}"

exports:
  - {model: norm, to: exports/norm.csv.gz}
