select id, name, url, domain_of_url(url) as domain_of_url
from original
order by id
