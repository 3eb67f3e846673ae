{% snapshot customer_history %}
{{ config(unique_key='id', strategy='timestamp', updated_at='changed_at') }}
select * from {{ ref('stg_customers') }}
{% endsnapshot %}
