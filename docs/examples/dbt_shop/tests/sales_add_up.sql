select 1
where (select sum(card + cash) from {{ ref('sales_by_method') }}) > (select sum(amount) from {{ ref('raw_orders') }})
