{{ config(post_hook="insert into logs.built select '{{ this.name }}' where not exists (select 1 from logs.built)") }}

select id, name, {{ dbt.hash('name') }} as name_hash from {{ ref('stg_customers') }}
