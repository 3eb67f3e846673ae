-- The tables that the samples in etl_sql/sql/translation/constructs/ read.
create table edge (
    id integer, i integer, j integer, y tinyint, b bigint, h hugeint, f double, r float,
    d decimal(12, 2), e decimal(9, 3), w decimal(30, 10), o boolean, s varchar, u varchar, n varchar, x varchar,
    dt date, ts timestamp, tz timestamptz, l varchar[], g uuid
);
insert into edge values
    (1, 7, 2, 1, 3000000000, 12345678901, 2.5, 1.5, 2.50, 1.255, 1.0000000005, true, 'a', 'a', '1', '12',
        '2020-01-31', '2020-01-31 23:59:59.999999', '2020-01-31 23:30:00+00', ['a', 'B'], 'f0000000-0000-4000-8000-000000000001'),
    (2, -7, 2, -1, -3, -15, -2.5, -0.25, -2.50, -1.255, -0.9999999999, false, 'B', 'b', '-2.5', '2020-02-30',
        '2020-02-29', '2021-02-28 00:00:00', '2021-02-28 00:00:00+00', [], '00000000-0000-4000-8000-00000000000a'),
    (3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, true, '', '', ' 7 ', '',
        '2019-12-31', '2020-01-01 00:00:00.5', '2020-01-01 00:00:00+00', [null, 'x', ''], null),
    (4, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null,
        null, null, null, null, null),
    (5, 5, 0, 100, 25, 250, 0.5, 3, 0.05, 0.005, 12345.6789012345, false, e' \u00a0 Straße  ÉCOLE\t ', 'B', '+0.5', ' -127.5 ',
        '2021-01-03', '1969-12-31 23:59:58.75', '1969-12-31 12:00:00+00', ['é'], null),
    (6, -1, -3, -100, 1, 1, 1.005, 1e10, 99.99, -0.5, 0.0000000001, true, 'Ann.Lee@Example.COM', '%e%', '1.005', '2024-02-29',
        '2024-12-30', '2024-03-31 12:30:45', '2024-03-31 01:30:00+00', ['b', 'a', 'b'], null),
    (7, 15, -1, 7, -25, -7, 3.5, 2, -0.50, 2.675, -2.5, null, 'abcd aaab 100% a\b_c', 'ab', '007', '1900-02-29',
        '1969-07-20', '1969-07-20 20:17:40', null, null, null),
    (8, 1, 1, 2, 2, 2, -0.125, 2, 1234.56, 999.999, 0.5, false, 'ΟΔΟΣ İstanbul ﬁn ǆ ᾳ x²y', 'Σ', '.5', '2020-01-02T03:04:05Z',
        '2000-03-31', '2020-03-01 10:30:29.75', null, ['😀'], null),
    (9, 2, 3, 3, 7, 7, 2.675, 2, 7.00, 7, 7, true, e'a\nb\n', null, '3.', '99999999999',
        '2023-05-31', '2023-01-01 13:00:00', null, ['a'], null),
    (10, -15, null, 4, 4, 4, 123456.789, 2, 0.06, null, null, true, e'😀e\u0301x ab', '😀', null, 'Yes',
        '2020-03-01', '2020-02-29 10:00:00', null, ['z'], null),
    (11, null, 2, 5, 5, 5, -1.5, 2, null, 1.5, 1.5, false, '😀', '_', '-0.004', '1,5',
        '2020-03-08', '2020-03-08 09:00:00', null, ['z'], null),
    (12, 3, -2, 5, 5, 5, 0.1, 2, 1.50, 1.5, 1.5, false, 'ｚ', 'a', '10', 'n/a',
        '2020-02-22', '2020-02-23 23:00:00', null, ['z'], null);

create table pair ("Key" integer, "Label" varchar, price decimal(9, 2));
insert into pair values (2, 'two', 7), (2, 'Zwei', 1.5), (0, 'none', -1), (9, null, null), (null, 'null', 0.01);

create table orders as
select n::int as id, (n % 7)::int as customer, date '1995-01-31' + (n * 11)::int as ordered, (10 + n % 4) || '-555' as phone
from range(40) t(n);
create table items as
select (n % 37)::int as order_id, (n % 9)::int as part, (n % 13 + 1)::decimal(15, 2) as quantity,
    (n * 37.37 + 0.05)::decimal(15, 2) as price, (n % 11 * 0.01)::decimal(15, 2) as discount,
    date '1995-03-01' + (n * 5)::int as shipped, ['AIR', 'mail', 'PROMO ship'][n % 3 + 1] as mode
from range(90) t(n);
