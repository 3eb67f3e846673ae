select url, expected, domain_of_url(url) as found
from (
    values
        ('http://hello.com/home', 'hello.com'),
        ('https://Example.org:8443/a', 'example.org'),
        ('ftp://ann:secret@files.example.org/', 'files.example.org'),
        ('https://example.org?to=ann@example.com', 'example.org'),
        ('example.org/path', 'example.org'),
        ('example.org:8080', 'example.org'),
        ('', null)
) as cases (url, expected)
where domain_of_url(url) is distinct from expected
