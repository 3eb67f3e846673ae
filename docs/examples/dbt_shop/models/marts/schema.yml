models:
  - name: customers
    description: One row for each customer.
    config:
      contract: {enforced: true}
    columns:
      - {name: id, data_type: integer, constraints: [{type: not_null}]}
      - {name: name, data_type: text}
      - {name: name_hash, data_type: text}
  - name: orders
    columns:
      - name: customer_id
        data_tests:
          - relationships:
              arguments: {to: ref('customers'), field: id}
              config: {severity: warn, store_failures: true}
      - name: method
        data_tests:
          - accepted_values:
              arguments: {values: [card, cash]}
              config: {severity: warn}
      - name: amount
        data_tests:
          - kit.at_most:
              arguments: {top: 100}
              config: {error_if: ">500", where: "method = 'card'"}
