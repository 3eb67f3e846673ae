# yaml-language-server: $schema=docs/project.schema.json
name: etl_sql

vars:
  min_age: 30

seeds:
  raw_online_retail: # One day's file may not show the order of its dates, nor hold a cancellation.
    date_format: "%m/%d/%y %H:%M"
    column_types: {InvoiceNo: text, StockCode: text}
  raw_people:
    column_types: {age: text} # as the database that it stands in for holds it

exports:
  - {model: customers, to: "sqlite:///exports/customers.db", table: customers, primary_key: id}
  - {model: online_retail, to: "sqlite:///exports/online_retail.db", table: online_retail}
  - {model: names_by_city, to: exports/cities.json, key: city, value: names}
  - {model: norm, to: exports/norm.csv.gz}
