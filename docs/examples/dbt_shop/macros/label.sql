{# This takes the place of the package's own variant. #}
{% macro default__label(column) %}{{ dbt.concat(["'customer '", column]) }}{% endmacro %}
