name: etl_sql
