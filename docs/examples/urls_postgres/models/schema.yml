models:
  - name: norm
    description: Each URL with its domain.
    columns:
      - name: id
        data_tests:
          - unique
          - relationships: {to: ref('original'), field: id}
      - name: domain_of_url
        data_tests: [not_null]
