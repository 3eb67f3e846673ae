-- depends_on: {{ ref('raw_customers') }}
select {{ kit.all_but(source('shop', 'customers'), ['note']) }} from {{ source('shop', 'customers') }}
