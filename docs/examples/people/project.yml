# People from MySQL or MariaDB, into a PostgreSQL table that already exists.
#   MYSQL_URL=mysql://user:password@host/db POSTGRES_URL=postgresql://user:password@host/db etl-sql build
name: people

vars:
  min_age: 30

sources:
  raw_people: {from: "{{ env_var('MYSQL_URL') }}", table: people}

exports:
  - {model: people_over_30, to: "{{ env_var('POSTGRES_URL') }}", table: people, mode: upsert, primary_key: name}
