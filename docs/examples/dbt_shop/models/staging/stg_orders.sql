{{ config(materialized='ephemeral') }}

select *, {{ dbt.last_day('ordered_on', 'month') }} as due_on from {{ ref('raw_orders') }}
