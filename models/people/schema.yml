models:
  - name: people_over_30
    description: People older than the variable min_age.
    columns:
      - name: name
        data_tests: [not_null]
