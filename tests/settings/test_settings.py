"""Wrong settings and wrong calls get one clear message."""

import subprocess
import sys

import pytest

from loadbay import Project, UsageError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"on_duplicat": "reject"}, 'on_duplicat: unknown setting. Did you mean "on_duplicate"?'),
        ({"on_duplicate": "replac"}, 'on_duplicate: "replac" is not valid. Did you mean "replace"?'),
        ({"fields": {"id": {"requird": True}}}, 'fields.id.requird: unknown setting. Did you mean "required"?'),
        ({"fields": {"id": {"required": "yes"}}}, "fields.id.required: must be a valid boolean"),
        ({"fields": {"id": {"pattern": "("}}}, "fields.id.pattern: not a usable regular expression"),
        ({"key": "nam"}, 'key: "nam" is not a fitting field. Did you mean "name"?'),
        ({"source": {"pgp_signer": "theirs.asc"}}, "source.pgp_signer: only the signatures of encrypted files"),
        ({"source": {"settle": "soon"}}, 'source.settle: "soon" is not understood'),
        ({"checks": [{"name": "c", "expect": "nmae <> ''"}]}, 'checks.c.expect: "nmae" is not an earlier field'),
        ({"target": {"url": "sqlite:///t.db", "table": "t", "method": "PUT"}}, "target: `method` does not apply"),
    ],
)
def test_a_wrong_feed_is_refused_untouched_and_stops_no_other(bay, settings, message):
    bay.feed(name="broken", **settings)
    bay.feed(name="sound", source={"url": "other/in"})
    for folder in ("in", "other/in"):
        bay.drop("a.csv", "id,name\n1,Ann\n", folder)
    result = bay.cli("run")
    assert result.status == 2 and f"feeds/broken.toml: {message}" in result.err
    assert (bay.listing("in"), bay.sql()) == (["a.csv"], [("1", "Ann")])
    assert message in bay.project.status("broken")[0].trouble


def test_a_password_from_the_environment_appears_nowhere(bay, postgresql, monkeypatch):
    bay.feed(target={"url": f"postgresql://loadbay:${{PASSWORD}}@127.0.0.1:{postgresql.port}/postgres", "table": "t"})
    bay.drop("a.csv", "id,name\n1,Ann\n")
    assert "${PASSWORD}, but that environment variable is not set" in bay.cli("run").err
    monkeypatch.setenv("PASSWORD", "wr@ng/s3cret")
    said = [bay.cli(*call) for call in (["run"], ["status"], ["rules", "test"], ["check", "test", "--connect"])]
    assert said[0].status == 2 and "authentication failed" in said[0].err
    stage = [path.read_bytes() for path in bay.folder.glob(".loadbay/stage.db*") if path.is_file()]
    assert "s3cret" not in str([said, stage])


def test_the_environment_overrides_the_stage(bay, monkeypatch):
    monkeypatch.setenv("LOADBAY_STAGE", "sqlite:///elsewhere/stage.db")
    assert bay.cli("verify").status == 0
    assert "stage.db" in bay.listing("elsewhere") and not bay.listing(".loadbay")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (["run", "tset"], 'Did you mean "test"?'),
        (["rows", "--status", "EROR"], 'Did you mean "ERROR"?'),
        (["history", "17"], "FILE_ID:LINE"),
        (["history", "1:17"], "There is no row 1:17"),
        (["check", "test", "missing.csv"], "missing.csv cannot be read"),
        (["demo", "."], "is not empty"),
    ],
)
def test_a_wrong_call_is_explained(bay, call, message):
    bay.feed()
    result = bay.cli(*call)
    assert result.status == 2 and message in result.err


def test_a_folder_that_is_no_project_is_refused(tmp_path):
    with pytest.raises(UsageError, match="loadbay init"):
        Project(tmp_path)


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "loadbay", "--help"], capture_output=True, text=True
    )
    assert "deliver" in done.stdout and "typer" in done.stderr
    assert "polars" not in done.stderr and "sqlalchemy" not in done.stderr


def test_a_sqlite_project_imports_nothing_of_postgresql(bay):
    bay.feed()
    bay.take("1,Ann")
    command = [sys.executable, "-X", "importtime", "-m", "loadbay", "-C", bay.folder, "status"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "sqlalchemy.dialects.sqlite" in imported and "dialects.postgresql" not in imported


def test_results_are_utf_8_under_any_locale(bay):
    bay.feed()
    bay.take("1,Zoë")
    command = [sys.executable, "-m", "loadbay", "-C", bay.folder, "rows", "--format", "jsonl"]
    assert "Zoë" in subprocess.check_output(command, env={"PYTHONIOENCODING": "ascii"}).decode()
