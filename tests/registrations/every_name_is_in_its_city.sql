select name, city from registrations
except
select unnest(names), city from names_by_city
