models:
  - name: online_retail
    description: One row per invoice line that has no missing value.
    rules:
      - {name: has_customer, check: CustomerID is not null}
      - {name: has_description, check: Description is not null}
      - name: has_the_rest
        check: >
          InvoiceNo is not null and StockCode is not null and Quantity is not null
          and InvoiceDate is not null and UnitPrice is not null and Country is not null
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
