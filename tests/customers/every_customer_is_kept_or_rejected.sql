select id from customer_feeds
except
(select id from customers union all select id from customers__rejects)
