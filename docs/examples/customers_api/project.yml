# Customers from a paged API and a CSV file, into SQLite.
#   CUSTOMERS_URL=https://api.example.com/customers CUSTOMERS_TOKEN=... etl-sql build
name: customers_api

sources:
  api_customers:
    from: "{{ env_var('CUSTOMERS_URL') }}"
    auth: {bearer: "{{ env_var('CUSTOMERS_TOKEN') }}"}
    records: data
    paginate: {next_url: links.next}

exports:
  - {model: customers, to: "sqlite:///exports/customers.db", primary_key: id}
