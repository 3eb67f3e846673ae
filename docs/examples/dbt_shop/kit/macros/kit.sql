{% macro all_but(relation, names) -%}
    {%- for column in adapter.get_columns_in_relation(relation) if column.name not in names -%}
        {{ adapter.quote(column.name) }}{{ ", " if not loop.last }}
    {%- endfor -%}
{%- endmacro %}

{% macro label(column) %}{{ return(adapter.dispatch('label', 'kit')(column)) }}{% endmacro %}

{% macro default__label(column) %}cast({{ column }} as {{ dbt.type_string() }}){% endmacro %}

{% test at_most(model, column_name, top) %}
{{ config(fail_calc='coalesce(cast(sum(excess) as integer), 0)') }}
select {{ column_name }} - {{ top }} as excess from {{ model }} where {{ column_name }} > {{ top }}
{% endtest %}
