select trim(name) as name, cast(score as integer) as score, upper(trim(city)) as city
from raw_registrations
