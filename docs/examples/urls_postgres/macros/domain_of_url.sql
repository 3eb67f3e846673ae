-- The host of a URL in lower case, without its scheme, user name, port, path or query. NULL if it has none.
create macro domain_of_url(url) as nullif(
    lower(regexp_extract(trim(url), '^(?:(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//)?(?:[^/?#]*@)?(\[[^\]]*\]|[^/?#:]*)', 1)),
    ''
);
