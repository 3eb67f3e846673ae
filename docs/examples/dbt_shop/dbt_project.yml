name: shop
profile: shop

vars:
  kit: {currency: EUR}

on-run-start: "create schema if not exists logs; create table if not exists logs.built (name text)"

models:
  shop:
    marts:
      +materialized: table
      +schema: marts
      +persist_docs: {relation: true, columns: true}
  kit:
    +schema: kit

seeds:
  shop:
    raw_orders:
      +column_types: {amount: "decimal(10,2)"}
