unit_tests:
  - name: tier_boundaries
    model: customers
    given:
      - input: customer_feeds
        rows:
          - {id: 1, name: A, amount: 99.99}
          - {id: 2, name: B, amount: 100}
          - {id: 3, name: C, amount: 250}
          - {id: 4, name: D, amount: 250.01}
    expect:
      rows:
        - {id: 1, amount_tier: low}
        - {id: 2, amount_tier: medium}
        - {id: 3, amount_tier: medium}
        - {id: 4, amount_tier: high}

  - name: cleaning
    model: customers
    given:
      - input: customer_feeds
        rows:
          - {id: 1, name: "  alice johnson ", email: " ALICE@Example.com ", amount: 150.456}
          - {id: 2, name: BOB SMITH, email: "", amount: 1}
          - {id: 3, name: Mary Jane Watson, amount: 1}
    expect:
      rows:
        - {name: Alice Johnson, email: alice@example.com, amount: 150.46, email_domain: example.com, name_parts: 2}
        - {name: Bob Smith, email: unknown@placeholder.com, amount: 1, email_domain: placeholder.com, name_parts: 2}
        - {name: Mary Jane Watson, email: unknown@placeholder.com, amount: 1, email_domain: placeholder.com, name_parts: 3}

  - name: rows_without_a_name_or_an_amount_are_rejected
    model: customers
    given:
      - input: customer_feeds
        rows:
          - {id: 1, name: " ", amount: 1}
          - {id: 2, amount: 1}
          - {id: 3, name: C, amount: 0}
          - {id: 4, name: D}
          - {id: 5, name: E, amount: 0.01}
    expect:
      rows: [{id: 5}]
