select amount_tier, count(*) as customers, sum(amount) as total
from customers
group by amount_tier
order by amount_tier
