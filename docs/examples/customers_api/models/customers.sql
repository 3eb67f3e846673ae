with cleaned as (
    select
        id,
        initcap(trim(name)) as name,
        coalesce(nullif(lower(trim(email)), ''), 'unknown@placeholder.com') as email,
        cast(amount as decimal(12, 2)) as amount
    from customer_feeds
)

select
    *,
    case when amount < 100 then 'low' when amount <= 250 then 'medium' else 'high' end as amount_tier,
    split_part(email, '@', 2) as email_domain,
    len(regexp_extract_all(name, '[^ ]+')) as name_parts,
    true as processed
from cleaned
order by id
