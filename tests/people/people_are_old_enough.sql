select * from people_over_30 where age <= {{ var('min_age') }}
