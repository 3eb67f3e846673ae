models:
  - name: registrations
    description: One row per valid registration.
    rules:
      - {name: has_name, check: name <> ''}
      - {name: score_in_range, check: score between 0 and 100}
    columns:
      - name: city
        data_tests: [not_null]

  - name: names_by_city
    description: The sorted names in each city.
    columns:
      - name: city
        data_tests: [unique]
