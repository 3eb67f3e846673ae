select cast('{{ var('currency') }}' as {{ dbt.type_string() }}) as code
