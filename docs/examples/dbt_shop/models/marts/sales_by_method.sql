{{ config(alias='sales', post_hook="delete from {{ this }} where customer_id = 0") }}

{% set methods = run_query("select distinct method from " ~ ref('raw_orders') ~ " order by 1") %}

select
    customer_id,
    {% for row in methods or [] %}
    sum(case when method = '{{ row.method }}' then amount else 0 end) as {{ row.method }},
    {% endfor %}
    {{ kit.label('customer_id') }} as label
from {{ ref('stg_orders') }}
group by customer_id
