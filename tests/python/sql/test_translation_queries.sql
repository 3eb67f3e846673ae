-- pricing summary
select mode, sum(price * (1 - discount) * (1 + discount)) as charge, avg(quantity) as mean, count(*) as lines
from items where shipped <= date '1996-05-31' - interval '90' day group by mode order by mode;
-- market share
select extract(year from ordered) as year,
    100.00 * sum(case when mode like 'PROMO%' then price * (1 - discount) else 0 end) / sum(price) as share
from orders, items where id = order_id and discount between 0.06 - 0.05 and 0.06 + 0.01 group by year order by year;
-- small quantities
select sum(price) / 7.0 as yearly from items i where quantity < (select 0.8 * avg(quantity) from items where part = i.part);
-- important parts
select part, sum(price * quantity) as worth from items group by part
having sum(price * quantity) > (select sum(price * quantity) * 0.0001 from items) order by worth desc limit 5;
-- idle customers
select substring(phone from 1 for 2) as code, count(distinct customer) as customers from orders o
where substring(phone from 1 for 2) in ('10', '11', '13') and ordered < date '1995-11-30' + interval '1' year
    and not exists (select * from items where order_id = o.id and shipped < o.ordered)
    and id in (select order_id from items group by order_id having sum(quantity) > 3)
group by code order by code;
-- macros
select net(price) as a, net(price + 1, cut := 0.5) as b, net(net(price), 0.2, 1) as c, label from dear(1);
