snapshots:
  - name: city_history
    relation: ref('stg_customers')
    config: {schema: history, unique_key: id, strategy: check, check_cols: [city], updated_at: changed_at}
