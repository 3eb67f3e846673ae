"""Every row of every page, once."""

import re
import tracemalloc

import pytest
from web import Reply, fetched_rows, in_turn, refusal

from etl_sql.connectors.http import paging
from etl_sql.connectors.http.fetch import fetch
from etl_sql.connectors.http.headers import next_link
from etl_sql.core.http_source import HttpSource, Paging

ROWS = [{"id": number} for number in range(8)]
NEXT, CURSOR = Paging("next_url", "links.next"), Paging("cursor", "meta.cursor", "after")
PAGE, OFFSET = Paging("page", param="p"), Paging("offset", param="skip")


def page_of(rows, number):
    return rows[3 * (number - 1) : 3 * number]


def targets(web):
    return [request.target for request in web.requests]


def test_next_urls_go_on_past_an_empty_page_with_the_credentials_and_one_connection(web):
    web.routes["/v1/r"] = in_turn(
        {"data": ROWS[:2], "links": {"next": web.url("/v1/r?c=a%2Bb,c&size=9")}},
        {"data": [], "links": {"next": "?c=2"}},
        {"data": None, "links": {"next": "../v1/r?c=3"}},
        {"data": ROWS[2:], "links": {"next": None}},
    )
    assert fetched_rows(web.url("/v1/r?size=2"), params={"key": "k"}, paging=NEXT) == ROWS
    assert [target.removeprefix("/v1/r?") for target in targets(web)] == [
        "size=2&key=k",
        "c=a%2Bb,c&size=9&key=k",
        "c=2&key=k",
        "c=3&key=k",
    ]
    assert len({request.client_port for request in web.requests}) == 1


def test_a_relative_link_starts_from_where_the_redirect_led(web):
    web.routes["/r"] = in_turn(Reply(status=301, headers={"Location": "/v2/r"}))
    web.routes["/v2/r"] = in_turn({"value": ROWS[:1], "@odata.nextLink": "more"})
    web.routes["/v2/more"] = in_turn({"value": ROWS[1:]})
    assert fetched_rows(web.url("/r"), paging=Paging("next_url", "@odata.nextLink")) == ROWS


def test_link_headers(web):
    web.routes["/r"] = in_turn(
        Reply(ROWS[:3], headers={"Link": "</r?p=9>; rel=last", "link": '</r?p=2>; rel="next"'}),
        Reply([], headers={"Link": '</r?p=3>; rel="next"'}),
        Reply(ROWS[3:], headers={"Link": '</r>; rel="first"'}),
    )
    assert fetched_rows(web.url("/r"), paging=Paging("link_header")) == ROWS
    assert targets(web) == ["/r", "/r?p=2", "/r?p=3"]


@pytest.mark.parametrize(
    ("header", "target"),
    [
        ('<a>; rel="prev", <b?x=1,2;3>; rel="next"', "b?x=1,2;3"),
        ('<a>;REL = "last NEXT"', "a"),
        ('<a>; title="x\\", <c>; rel=next"; rel=prev, <b>; rel=next', "b"),
        ("<a>; rel=prev; rel=next", None),
        ('<a>; rel="next-archive"', None),
        ('<a>; rel=next; anchor="/other"', None),
    ],
)
def test_link_header_forms(header, target):
    assert next_link({"Link": header}) == target


@pytest.mark.parametrize("end", ["null", '""', "false"])
def test_cursors_are_sent_back_exactly(web, end):
    web.routes["/r"] = in_turn(
        {"data": ROWS[:1], "meta": {"cursor": "a+b/=&"}},
        '{"data": [], "meta": {"cursor": 1700000000.123456789012}}',
        {"data": ROWS[1:2], "meta": {"cursor": 0}},
        f'{{"data": [{{"id": 2}}], "meta": {{"cursor": {end}}}}}',
    )
    assert fetched_rows(web.url("/r"), paging=CURSOR) == ROWS[:3]
    assert [request.query.get("after") for request in web.requests] == [None, "a+b/=&", "1700000000.123456789012", "0"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"data": ROWS, "next": "/r?p=2"}, "'next' names a next page. The reply has no 'links.next'."),
        ({"data": ROWS, "links": {"next": {"href": "/r?p=2"}}}, "not a URL or a cursor"),
    ],
)
def test_a_wrong_path_does_not_pass_for_the_last_page(web, reply, cause):
    web.routes["/r"] = in_turn(reply)
    assert cause in refusal(web.url("/r"), paging=NEXT)


def test_an_only_page_may_leave_out_its_next_key(web):
    web.routes["/r"] = in_turn({"data": ROWS, "nextSyncToken": "x", "cursors": {"after": "y"}})
    assert fetched_rows(web.url("/r"), paging=NEXT) == ROWS


@pytest.mark.parametrize(("start", "params", "first"), [(None, {}, 1), (0, {}, 0), (None, {"p": 5}, 5)])
def test_page_numbers(web, tmp_path, start, params, first):
    web.routes["/r"] = lambda request: page_of(ROWS, int(request.query.get("p", first)) - first + 1)
    settings = {"paging": PAGE._replace(start=start), "params": params}
    assert fetched_rows(web.url("/r"), **settings) == ROWS
    assert targets(web)[:4] == [f"/r?p={first + number}" for number in range(4)]
    assert fetch(HttpSource(web.url("/r"), **settings), tmp_path).pages == 3


def test_offsets_advance_by_the_rows_received(web):
    web.routes["/r"] = in_turn(ROWS[:3], ROWS[3:4], ROWS[4:], [])
    assert fetched_rows(web.url("/r"), paging=OFFSET) == ROWS
    assert [request.query["skip"] for request in web.requests] == ["0", "3", "4", "8"]


@pytest.mark.parametrize("status", [204, 404, 416])
def test_a_status_past_the_last_page_is_the_end(web, status):
    web.routes["/r"] = lambda request: page_of(ROWS, int(request.query["p"])) or Reply(status=status)
    assert fetched_rows(web.url("/r"), paging=PAGE) == ROWS


@pytest.mark.parametrize("missing", [1, 2])
def test_a_404_before_the_last_page_is_an_error(web, missing):
    web.routes["/r"] = in_turn(*(Reply(status=404) if page == missing else page_of(ROWS, page) for page in (1, 2, 3)))
    assert f"Page {missing}: The server answered 404" in refusal(web.url("/r"), paging=PAGE)


@pytest.mark.parametrize("total", [6, 7, 8])
def test_a_server_that_clamps_to_its_last_rows_gives_each_once(web, total):
    rows = ROWS[:total]
    web.routes["/page"] = lambda request: page_of(rows, min(int(request.query["p"]), -(-total // 3)))
    web.routes["/offset"] = lambda request: rows[int(request.query["skip"]) :][:3] or rows[-3:]
    assert fetched_rows(web.url("/page"), paging=PAGE) == rows
    assert fetched_rows(web.url("/offset"), paging=OFFSET) == rows


@pytest.mark.parametrize(
    ("pages", "cause"),
    [
        ([ROWS], "Page 2: .* Is 'skip' ignored"),
        ([ROWS[:2], ROWS[2:4], ROWS[:2]], "Page 3: .* same rows as on page 1"),
        ([ROWS[:2], ROWS[2:4], ROWS[2:4], ROWS[4:], []], "Page 3: .* same rows as on page 2"),
        ([ROWS[:3], ROWS[2:5], ROWS[:3]], "Page 2: This page overlaps"),
    ],
)
def test_repeated_rows_are_an_error(web, pages, cause):
    web.routes["/r"] = in_turn(*pages)
    assert re.search(cause, refusal(web.url("/r"), paging=OFFSET))


def test_rows_that_are_merely_alike_are_kept(web):
    rows = [{"v": value} for value in (1, 2, 3, 3, 4, 5, 5)]
    web.routes["/r"] = lambda request: page_of(rows, int(request.query["p"]))
    assert fetched_rows(web.url("/r"), paging=PAGE) == rows


@pytest.mark.parametrize(("kind", "what"), [(NEXT, "URL"), (CURSOR, "cursor")])
def test_a_loop_of_links_is_an_error(web, kind, what):
    web.routes["/r"] = in_turn(
        *(
            {"data": [row], "links": {"next": to}, "meta": {"cursor": to}}
            for row, to in zip(ROWS[:3], ["?a", "?b", "?a"], strict=True)
        )
    )
    assert f"Page 4: The paging is in a loop: this is the same {what} as for page 2" in refusal(
        web.url("/r"), paging=kind
    )


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (lambda number: [{"id": number}], "more than 5 pages"),
        (lambda number: [], "More than 3 pages in a row are empty"),
        (lambda number: ROWS, "same rows as on page 1"),
    ],
)
def test_endless_paging_is_an_error(web, monkeypatch, rows, cause):
    monkeypatch.setattr(paging, "MOST_PAGES", 5)
    monkeypatch.setattr(paging, "MOST_EMPTY_PAGES_IN_A_ROW", 3)
    web.routes["/r"] = lambda request: {"data": rows(len(web.requests)), "meta": {"cursor": len(web.requests)}}
    assert cause in refusal(web.url("/r"), paging=CURSOR)


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (Reply(status=500), "The server answered 500"),
        ({"quota": 0, "items": []}, "The reply (status 200) has no 'data'"),
    ],
)
def test_a_late_failure_names_its_page(web, failure, cause):
    web.routes["/r"] = lambda request: failure if request.query["p"] == "40" else {"data": [request.query]}
    assert f"Page 40: {cause}" in refusal(web.url("/r"), paging=PAGE, retries=0)


def changing(web, change, *, has_total=True, key="id"):
    """Serves 9 rows by page, by offset and by link, and changes them once page 1 has been sent."""
    rows = [{key: number} for number in range(9)]

    def route(request):
        if len(web.requests) == 2:
            change(rows)
        at = int(request.query.get("skip", 3 * (int(request.query.get("p", 1)) - 1)))
        following = f"?p={at // 3 + 2}" if at + 3 < len(rows) else None
        return {"data": rows[at : at + 3], "links": {"next": following}, "total": len(rows) if has_total else None}

    web.routes["/r"] = route
    return list(rows)


def delete_two(rows):
    del rows[:2]


@pytest.mark.parametrize("kind", [PAGE, OFFSET, NEXT])
@pytest.mark.parametrize("change", [lambda rows: rows.pop(0), lambda rows: rows.pop(2), delete_two])
def test_a_deletion_lets_no_row_slip_past(web, kind, change):
    rows = changing(web, change)
    assert fetched_rows(web.url("/r"), paging=kind) == rows


@pytest.mark.parametrize("kind", [PAGE, OFFSET, NEXT])
@pytest.mark.parametrize("shape", [{}, {"has_total": False}, {"key": "n"}, {"key": "n", "has_total": False}])
def test_a_new_row_doubles_no_other(web, kind, shape):
    rows = changing(web, lambda rows: rows.insert(0, {"id": 99}), **shape)
    assert [row for row in fetched_rows(web.url("/r"), paging=kind) if row != {"id": 99}] == rows


@pytest.mark.parametrize("kind", [PAGE, OFFSET, NEXT])
@pytest.mark.parametrize("has_total", [True, False])
@pytest.mark.parametrize("key", ["id", "ticket_id"])
@pytest.mark.parametrize(("old", "new"), [(0, 8), (1, 4), (7, 0)])
def test_an_edit_that_moves_a_row_loses_none_and_doubles_none(web, kind, has_total, key, old, new):
    def edit(rows):
        rows.insert(new, {**rows.pop(old), "edited": True})

    changing(web, edit, has_total=has_total, key=key)
    assert sorted(row[key] for row in fetched_rows(web.url("/r"), paging=kind)) == list(range(9))


@pytest.mark.parametrize("has_total", [True, False])
@pytest.mark.parametrize(("at", "count"), [(2, 1), (0, 4)])
def test_new_rows_that_leave_a_doubt_start_the_paging_again(web, has_total, at, count):
    def add(rows):
        rows[at:at] = [{"id": 9 + number} for number in range(count)]

    changing(web, add, has_total=has_total)
    assert sorted(row["id"] for row in fetched_rows(web.url("/r"), paging=PAGE)) == list(range(9 + count))


def test_rows_that_keep_moving_are_an_error(web):
    rows = [{"id": number} for number in range(6)]

    def route(request):
        if request.query["p"] == "2":
            rows.append({**rows.pop(0), "edited": len(web.requests)})
        return page_of(rows, int(request.query["p"]))

    web.routes["/r"] = route
    assert "keep changing places" in refusal(web.url("/r"), paging=PAGE)


@pytest.mark.parametrize("key", ["id", "order_id"])
def test_an_id_that_several_rows_share(web, key):
    rows = [{key: number % 3, "line": number} for number in range(9)]
    web.routes["/r"] = lambda request: page_of(rows, int(request.query.get("p", 1)))
    assert fetched_rows(web.url("/r"), paging=PAGE) == rows


@pytest.mark.parametrize("kind", [PAGE, OFFSET, NEXT])
def test_new_rows_hide_no_deletion(web, kind):
    def change(rows):
        rows[:] = [*rows[1:], {"id": 9}, {"id": 10}]

    changing(web, change)
    assert fetched_rows(web.url("/r"), paging=kind) == [{"id": number} for number in range(11)]


@pytest.mark.parametrize(("key", "total"), [("ticket_id", None), ("ticketNumber", None), ("n", 7)])
def test_offsets_that_count_from_one_double_no_row(web, key, total):
    rows = [{key: number} for number in range(7)]
    web.routes["/r"] = lambda request: {"data": rows[max(int(request.query["skip"]) - 1, 0) :][:5], "total": total}
    assert "Check `start`" in refusal(web.url("/r"), paging=OFFSET)
    assert fetched_rows(web.url("/r"), paging=OFFSET._replace(start=1)) == rows


@pytest.mark.parametrize("kind", [PAGE, OFFSET, NEXT])
def test_rows_may_come_and_go_ahead_of_the_paging(web, kind):
    rows = changing(web, lambda rows: rows.append({"id": 9}))
    assert fetched_rows(web.url("/r"), paging=kind) == [*rows, {"id": 9}]
    web.requests.clear()
    rows = changing(web, lambda rows: rows.pop())
    assert fetched_rows(web.url("/r"), paging=kind) == rows[:-1]


@pytest.mark.parametrize(
    ("change", "key"), [(lambda rows: rows.pop(0), "n"), (lambda rows: [rows.pop(0) for _ in range(4)], "id")]
)
def test_a_deletion_that_cannot_be_made_good_starts_the_paging_again(web, change, key):
    rows = changing(web, change, key=key)
    change(rows)
    assert fetched_rows(web.url("/r"), paging=PAGE) == rows


@pytest.mark.parametrize("second", [[2, 4, 5], [4, 0, 5]])
def test_an_order_that_is_not_fixed_is_an_error(web, second):
    pages = {"1": ROWS[:3], "2": [ROWS[at] for at in second]}
    web.routes["/r"] = lambda request: pages.get(request.query["p"], [])
    assert "overlaps" in refusal(web.url("/r"), paging=PAGE)
    assert fetched_rows(web.url("/r"), paging=PAGE, ignored_signs=("id",)) == pages["1"] + pages["2"]


def test_a_page_that_is_tried_again_is_written_once(web):
    web.routes["/r"] = in_turn(ROWS[:3], Reply(ROWS[3:], cut_at=30), ROWS[3:], [])
    assert fetched_rows(web.url("/r"), paging=PAGE) == ROWS


def test_memory_does_not_grow_with_the_pages(web, tmp_path):
    def route(request):
        return [{"p": request.query["p"], "text": "x" * 100_000}] if int(request.query["p"]) <= 100 else []

    web.routes["/r"] = route
    tracemalloc.start()
    try:
        (file,) = fetch(HttpSource(web.url("/r"), paging=PAGE), tmp_path).files
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < file.path.stat().st_size / 3
