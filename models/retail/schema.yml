models:
  - name: online_retail
    description: One row per invoice line that has no missing value.
    columns:
      - name: InvoiceNo
        description: Starts with C on a cancellation.
        data_tests: [not_null]
      - name: InvoiceDate
        data_tests: [not_null]
      - name: CustomerID
        data_tests: [not_null]
      - name: sales
        description: UnitPrice times Quantity.
        data_tests: [not_null]
