models:
  - name: customer_feeds
    description: Both feeds together, as they arrive.
    config: {materialized: view}

  - name: customers
    description: One row per paying customer, cleaned.
    rules:
      - {name: has_name, check: name <> ''}
      - {name: positive_amount, check: amount > 0}
      - {name: has_email, check: email <> 'unknown@placeholder.com', on_fail: warn}
    columns:
      - name: id
        data_tests: [unique, not_null]
      - name: amount_tier
        description: Low under 100, medium up to and including 250, high above.
        data_tests:
          - accepted_values: {values: [low, medium, high]}

  - name: customer_tiers
    description: Customers and their total amount in each tier.
    columns:
      - name: amount_tier
        data_tests: [unique]
