select name, cast(age as integer) as age
from raw_people
where cast(age as integer) > {{ var('min_age') }}
