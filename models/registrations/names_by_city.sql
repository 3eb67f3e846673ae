select city, list(name order by name) as names
from registrations
group by city
order by city
