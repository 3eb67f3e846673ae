{{ config(materialized='incremental', unique_key='id', on_schema_change='append_new_columns') }}

select orders.*, currency.code
from {{ ref('stg_orders') }} as orders cross join {{ ref('kit', 'currency') }} as currency
{% if is_incremental() %}
where ordered_on >= (select max(ordered_on) from {{ this }})
{% endif %}
