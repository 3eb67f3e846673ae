select id, name, email, amount from api_customers
union all
select id, name, email, amount from csv_customers
