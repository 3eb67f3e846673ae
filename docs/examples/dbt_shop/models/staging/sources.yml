sources:
  - name: shop
    schema: "{{ target.schema }}"
    tables:
      - name: customers
        identifier: raw_customers
        columns:
          - name: id
            data_tests: [unique, not_null]
