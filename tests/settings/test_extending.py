"""Partners that share a base, and the rules beyond SQL."""

import pytest

from loadbay import SetupError

BASE = """
key = ["partner", "id"]
source = {settle = 0}
target = {url = "sqlite:///target.db", table = "${TABLE}", create = true}
checks = [
    {name = "short", expect = "length(name) < 4", message = "Long"},
    {name = "x", expect = "name <> 'x'", message = "X"},
]
[fields]
partner = {value = "_feed"}
id = {}
name = {required = true}
"""


@pytest.fixture
def partners(bay, monkeypatch):
    monkeypatch.setenv("TABLE", "t")
    bay.drop("base.toml", BASE, "common")
    for name, own in {
        "a": "",
        "b": 'fields.name.from = "Nom"\nchecks = [{name = "short", expect = "length(name) < 9"}]',
    }.items():
        bay.drop(f"{name}.toml", f'extends = "common/base.toml"\nsource.url = "{name}/in"\n{own}', "feeds")
        (bay.folder / name / "in").mkdir(parents=True)
    return bay


def test_tables_merge_by_key_and_checks_by_name_and_a_rename_keeps_the_feeds_name(partners):
    partners.drop("a.csv", "id,name\n1,Ann\n2,Robert\n3,\n", "a/in")
    partners.drop("b.csv", "id,Nom\n1,Robert\n2,x\n3,\n", "b/in")
    partners.project.run()
    assert partners.sql() == [("a", "1", "Ann"), ("b", "1", "Robert")]
    assert len(partners.statuses(base="common/base.toml", status="ERROR")) == 4
    partners.project.rename("a", "c")
    partners.drop("c.csv", "id,name\n1,Al\n4,Di\n", "a/in")
    partners.project.run()
    assert sorted(partners.sql()) == [("a", "1", "Ann"), ("a", "4", "Di"), ("b", "1", "Robert")]


def test_a_new_feed_cannot_pass_for_a_renamed_one(partners):
    partners.drop("a.csv", "id,name\n1,Ann\n", "a/in")
    partners.project.run()
    partners.project.rename("a", "old")
    partners.drop("a.toml", 'extends = "common/base.toml"\nsource.url = "new/in"', "feeds")
    partners.drop("n.csv", "id,name\n2,Bob\n", "new/in")
    assert "in the feed old too" in partners.project.run().troubles[0].message
    partners.project.rename("a", "new")
    partners.project.run()
    assert partners.sql() == [("a", "1", "Ann"), ("new", "2", "Bob")]


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("feeds/a.toml", "base.toml", "bsae.toml", 'feeds/a.toml: extends: there is no file "common/bsae.toml"'),
        ("common/base.toml", "key =", 'extends = "feeds/a.toml"\nkey =', "in a circle: feeds/a.toml, common/base"),
        ("common/base.toml", "required", "requierd", "common/base.toml: fields.name.requierd"),
        ("common/base.toml", "length(name)", "length(nam)", "common/base.toml: checks"),
        ("feeds/a.toml", "source.url", "fields.name.type = 5\nsource.url", "feeds/a.toml: fields.name.type"),
    ],
)
def test_an_error_names_the_file_that_holds_the_setting(partners, file, old, new, words):
    partners.project.services.catalog.rules("a")
    partners.edit(file, old, new)
    with pytest.raises(SetupError, match=words):
        partners.project.services.catalog.rules("a")
