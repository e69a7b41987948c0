"""Small files that wait together end just as they do one by one."""

import gzip
import re
from contextlib import closing

import pytest
from bay import TABLE, Bay, interrupted_at
from hypothesis import given, settings
from hypothesis import strategies as st
from servers.postgresql import query
from support import IS_THOROUGH

LINES = st.sampled_from(["1,Ann", "1,Bob", "2,Ann", "2,", "3,Cy", "4,refused", "5,a,b", ",Di"])
HEADERS = st.sampled_from(["id,name", "id,name", "id,name", "ID,Name", "id,nom"])
FILES = st.lists(st.tuples(HEADERS, st.lists(LINES, max_size=4)), min_size=2, max_size=5)
FEEDS = {
    "reject": {},
    "repair": {"on_duplicate": "repair", "limits": {"max_errors": 1}},
    "replace": {"on_duplicate": "replace"},
    "no key": {"key": None},
    "gate": {"gate": {"min_rows": 2}},
    "occurrence": {"key": ["id", "_occurrence"]},
    "own file": {"fields": {"id": {}, "name": {"required": True}, "origin": {"value": "_file"}}},
}


def ended(folder, stage, feed, files, *, together):
    with closing(Bay(folder, stage)) as bay:
        bay.sql("CREATE TABLE t (id, name CHECK (name <> 'refused'), origin, _occurrence)")
        bay.feed(target=TABLE | {"mode": "insert", "batch_size": 100}, **feed)
        for number, (header, lines) in enumerate(files):
            bay.drop(f"{number}.csv", "\n".join([header, *lines, ""]))
            assert together or not bay.project.import_files().troubles
        assert not bay.project.run().troubles and bay.project.verify() == []
        return (
            [
                (file.status, file.rows, file.reason, file.gate, file.same_as, file.moved_to)
                for file in bay.project.files()
            ],
            [(row.id, row.status, row.entity, row.error_detail, row.superseded_by) for row in bay.project.rows()],
            bay.sql("SELECT * FROM t ORDER BY rowid"),
            [bay.listing(folder) for folder in ("in", "success", "error")],
        )


@pytest.mark.sampled
@pytest.mark.parametrize("feed", FEEDS)
def test_a_bundle_is_imported_as_its_files_are_alone(tmp_path_factory, new_stage, feed):
    @settings(max_examples=25 if IS_THOROUGH else 4)
    @given(FILES)
    def check(files):
        one, other = (
            ended(tmp_path_factory.mktemp("bay") / "p", new_stage(), FEEDS[feed], files, together=together)
            for together in (True, False)
        )
        assert one == other

    check()


def drop_three(bay, second="2,Bob"):
    bay.sql("CREATE TABLE t (id, name CHECK (name <> 'refused'))")
    bay.feed(target=TABLE | {"mode": "insert"})
    for name, line in {"a.csv": "1,Ann", "a.txt": second, "c.csv": "3,Cy"}.items():
        bay.drop(name, f"id,name\n{line}\n9,\n")


@pytest.mark.both_stages
def test_each_file_of_a_bundle_has_its_own_receipt_and_error_file(staged):
    drop_three(staged)
    staged.project.run()
    assert staged.sql("SELECT file_id, row_count FROM loadbay_receipt ORDER BY send_number") == [(1, 1), (2, 1), (3, 1)]
    assert len([name for name in staged.listing("error") if re.search("_error_", name)]) == 3


def test_a_refusal_costs_a_bundle_only_that_row(bay):
    drop_three(bay, "2,refused")
    assert bay.project.run().exit_status == 3 and bay.sql() == [("1", "Ann"), ("3", "Cy")]


def test_a_trigger_that_works_only_once_in_a_transaction_gets_one_file_in_each(bay, postgresql):
    body = "BEGIN CREATE TEMP TABLE seen () ON COMMIT DROP; RETURN NULL; END"
    query(url := postgresql.new_database(), "CREATE TABLE t (id text, name text)")
    query(url, f"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
    query(url, "CREATE TRIGGER note AFTER INSERT ON t EXECUTE FUNCTION note()")
    bay.feed(target={"url": url, "table": "t"})
    bay.drop("a.csv", "id,name\n1,Ann\n")
    assert bay.take("2,Bob").exit_status == 0 and len(query(url, "SELECT * FROM t")) == 2


@pytest.mark.parametrize("step", ["file recorded", "file staged", "file moved", "send recorded", "send written"])
def test_an_interrupted_bundle_goes_on(staged, step):
    drop_three(staged)
    with interrupted_at(step):
        staged.project.run()
    assert not staged.project.run().troubles and staged.sql() == [("1", "Ann"), ("2", "Bob"), ("3", "Cy")]
    assert ([file.name for file in staged.project.files()], staged.listing("in")) == (["a.csv", "a.txt", "c.csv"], [])


@pytest.mark.parametrize(("rows", "length"), [(2500, 1), (10, 200_000)])
def test_a_small_archive_of_a_large_file_keeps_its_place_and_its_rows(bay, rows, length):
    bay.feed()
    large = "id,name\n" + "".join(f"b{row},{'x' * length}\n" for row in range(rows))
    bay.drop("a.csv", "id,name\na,Ann\n")
    bay.drop("b.csv.gz", gzip.compress(large.encode()))
    bay.drop("c.csv", "id,name\nc,Cy\n")
    assert not bay.project.run().troubles
    held = bay.sql("SELECT substr(id, 1, 1), count(*), min(length(name)) FROM t GROUP BY 1 ORDER BY min(rowid)")
    assert held == [("a", 1, 3), ("b", rows, length), ("c", 1, 2)]
