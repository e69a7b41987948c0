"""Purging, erasure, backup and restore."""

import random
import shutil
import subprocess
from dataclasses import replace

import pytest
from servers.endpoint import Endpoint
from servers.postgresql import query
from servers.process import program

from loadbay import UsageError
from loadbay.stage import Packed

pytestmark = pytest.mark.usefixtures("small_batches")


def everything_in(bay):
    """All that the stage holds, as text. For SQLite that includes the raw bytes of its files."""
    sql = (lambda text: query(bay.stage, text)) if bay.stage else (lambda text: bay.sql(text, ".loadbay/stage.db"))
    found = [sql(f"SELECT * FROM loadbay_{table}") for table in ("row", "key", "change", "change_row", "file")]
    found += [Packed(*blobs).records().rows() for blobs in sql("SELECT keys, records FROM loadbay_content")]
    return str(found + [path.read_bytes() for path in bay.folder.glob(".loadbay/stage.db*") if path.is_file()])


def test_purge_drops_finished_contents_and_keeps_counts_and_keys(staged):
    staged.feed(on_duplicate="repair")
    staged.take("1,Ann", "2,Bob", "3,", "4,")
    staged.project.fix("1:5", {"name": "Di"})
    staged.project.deliver()
    staged.take("5,Eve", deliver=False)
    before = staged.project.files()
    assert staged.project.purge(older_than="1h") == {"test": 0}
    assert staged.cli("purge", "--older-than", "0s").out == "test: dropped finished rows' contents from 1 file\n"
    assert [replace(file, version=0) for file in staged.project.files()] == [
        replace(file, version=0) for file in before
    ]
    assert [row.original for row in staged.project.rows()] == [
        {},
        {},
        {"id": "3", "name": ""},
        {},
        {"id": "5", "name": "Eve"},
    ]
    staged.project.fix("1:4", {"name": "Cy"})
    staged.take("1,Ann", "2,Bobby")
    assert list(staged.statuses(file=3).values()) == ["SUPERSEDED", "REJECTED"]
    assert [name for _, name in staged.sql()] == ["Ann", "Bob", "Cy", "Di", "Eve"]


def test_retention_purges_by_itself_and_the_space_is_used_again(bay, set_limits):
    set_limits(max_rows_per_batch=1000)
    bay.feed(retention="0s", on_duplicate="replace")
    noise, pages = random.Random(1), []
    for _ in range(8):
        bay.take(*(f"{number},{noise.randbytes(2000).hex()}" for number in range(300)))
        pages += bay.sql("PRAGMA page_count", ".loadbay/stage.db")[0]
    assert bay.row("1:2").original == {} and pages[-1] < 1.2 * pages[1]


def test_purge_asks_for_an_age(bay):
    bay.feed()
    assert "--older-than" in bay.cli("purge").err


@pytest.mark.parametrize("policy", ["reject", "replace"])
@pytest.mark.both_stages
def test_erase_leaves_no_trace_of_a_key_but_its_hash(staged, policy):
    staged.feed(on_duplicate=policy)
    staged.take("K-4711,", "2,Bob", "3,Cy")
    staged.project.fix("1:2", {"name": "Annabelle"})
    staged.take("K-4711,Annabella", "K-4711,")
    assert "Annabell" in everything_in(staged)
    erased = staged.cli("erase", "test", "--key", "K-4711")
    assert "1:2, 2:2, 2:3" in erased.out and "error/f1.csv" in erased.out and "error/f2_error_" in erased.out
    assert "Annabell" not in everything_in(staged) and "K-4711" not in everything_in(staged)
    assert staged.row("1:3").entity == {"id": "2", "name": "Bob"}
    staged.take("K-4711,Anna", "5,Eve", "6,Flo")
    assert staged.row("3:2").status == ("REJECTED" if policy == "reject" else "COMPLETED")


def test_a_purged_key_can_be_erased(staged):
    staged.feed()
    staged.take("K-4711,Ann", "2,Bob")
    staged.project.purge(older_than="0s")
    assert staged.project.erase("test", "K-4711").files == ["success/f1.csv"]
    assert "K-4711" not in everything_in(staged)
    with pytest.raises(UsageError, match="erased already"):
        staged.project.erase("test", "K-4711")


def back_up(bay):
    """As the manual says. Returns the restoring."""
    copy = bay.folder / "backup"
    if bay.stage:
        subprocess.run([program("pg_dump", "postgresql"), "-Fc", "-f", copy, bay.stage], check=True)
    else:
        bay.sql(f"VACUUM INTO '{copy}'", ".loadbay/stage.db")

    def restore():
        bay.project.close()
        if bay.stage:
            subprocess.run([program("pg_restore", "postgresql"), "--clean", "-d", bay.stage, copy], check=True)
        else:
            for path in bay.folder.glob(".loadbay/stage.db-[ws]*"):
                path.unlink()
            shutil.copy(copy, bay.folder / ".loadbay/stage.db")
        bay.configure()

    return restore


def test_a_restored_stage_goes_on_if_nothing_was_sent_since(staged):
    staged.feed()
    staged.take("1,Ann", "2,")
    before, restore = list(staged.project.rows()), back_up(staged)
    staged.project.dismiss(["1:3"], reason="by mistake")
    restore()
    assert list(staged.project.rows()) == before
    staged.take("1,Ann", "3,Cy")
    assert staged.sql() == [("1", "Ann"), ("3", "Cy")]


@pytest.mark.parametrize("witness", ["receipts", "the project's folder"])
def test_a_restored_stage_pauses_before_it_sends_anything_again(staged, stack, witness):
    api = stack.enter_context(Endpoint())
    staged.sql("CREATE TABLE t (id, name)")
    staged.feed(**{} if witness == "receipts" else {"target": {"url": api.url}})
    staged.take("1,Ann", deliver=False)
    restore = back_up(staged)
    staged.project.deliver()
    restore()
    if witness == "receipts":
        shutil.rmtree(staged.folder / ".loadbay/sent")
    report = staged.take("2,Bob")
    assert report.exit_status == 2 and "restored from a backup" in report.troubles[0].message
    staged.cli("adopt", "test", staged.drop("delivered.csv", "id\n1\n", "export"))
    staged.project.resume("test")
    assert staged.project.deliver().exit_status == 0
    assert staged.sql() + [tuple(row.values()) for row in api.rows()] == [("1", "Ann"), ("2", "Bob")]


def test_a_restore_is_noticed_although_an_older_send_went_last(bay, stack):
    api = stack.enter_context(Endpoint(lambda request: (500, "") if request.body["id"] == "1" else None))
    bay.feed(target={"url": api.url, "max_attempts": 1})
    bay.take("1,Ann", "2,Bob")
    bay.take("3,Cy", deliver=False)
    restore = back_up(bay)
    bay.project.deliver()
    api.answer = lambda request: None
    bay.project.retry(["1:2"])
    bay.project.deliver()
    restore()
    assert (bay.project.deliver().exit_status, len(api.rows())) == (2, 3)


def test_erase_lists_the_malformed_records_that_may_have_the_key(staged):
    staged.feed("id part name", key=["id", "part"])
    staged.take("A\\7,1,Ann", "A\\7,1,Ann,surplus", "B8,1,Bob,surplus", header="id,part,name")
    assert staged.project.search("raw").rows == []
    assert staged.project.erase("test", "A\\7|1").malformed == ["1:3"]
