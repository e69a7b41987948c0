"""Paths that leave their record, in files that are parsed a block at a time."""

import random

import pytest
from lxml import etree
from support import read

from loadbay import FileFailed
from loadbay.reading.xml.subpaths import SubpathCache
from loadbay.settings.paths import in_any_namespace

FORMAT = {"kind": "xml", "records": "Batch/Order"}
PATHS = [
    "../Currency",
    "../Currency/@code",
    "../Currency/text()",
    "../Currency[last()]",
    "../@name",
    "../../Version",
    "../../../Root/Version",
    "../../../../Root/Version",
    "..//Currency",
    "../Order[1]/Id",
    "../Order[last()]/Id",
    "../Order[3]/Id",
    "../Currency[. != ../../Version]",
    "../Currency/../../Version",
    "./../Currency",
    "Id/../../Currency",
    "Id[. > ../../Currency]",
    "Id[../../Currency or /Root/Version]",
    "@id[. > ../../Currency]",
    "self::*[not(../Currency)]/Id",
    "parent::Batch[Currency]/@name",
    "ancestor::Root/Version",
    "ancestor::*[Version][1]/Version",
    "ancestor::*/Currency",
    "/Root/Version",
    "/Root/Batch/Currency",
    "/Root/Batch[3]/Currency",
    "//Version",
    "(../Currency | /Root/Version)[1]",
    "following-sibling::Currency[1]",
    "preceding-sibling::Currency[1]",
    "preceding-sibling::Order[1]/Id",
    "following::Version",
    "preceding::Currency[1]",
    "../preceding-sibling::Batch[1]/@name",
    "count(../Order)",
    "count(preceding-sibling::Order)",
    "sum(../Order/Id) div 2 * -1",
    "concat(../Currency, '/..[', Id, /Root/Version)",
    "string(not(../Currency) and Id != 3)",
    "name(../*[1])",
]


def read_values(text, path, block_size, monkeypatch):
    monkeypatch.setattr("loadbay.reading.text.BLOCK_SIZE", block_size)
    field = {"from": ["Own", path, "'none'"], "join": " "}
    return [cells["value"] for _, cells in read(text, {"value": field}, format=FORMAT)]


def evaluate_on_whole_tree(text, path):
    values = []
    for order in etree.fromstring(text).iter("Order"):
        result = order.xpath(in_any_namespace(path))
        if isinstance(result, list):
            value = " ".join(node if isinstance(node, str) else node.text for node in result)
        else:
            value = order.xpath(f"string({in_any_namespace(path)})")
        values.append(order.findtext("Own") or value or "none")
    return values


def generate_file(generator):
    def generate_order():
        own = generator.choice(["", "<Own>own</Own>", "<Own>own</Own>"])
        number = generator.randrange(9)
        return f'<Order id="{number}"><Id>{number}</Id>{own}</Order>'

    def insert_randomly(children, element):
        if generator.random() < 0.8:
            children.insert(generator.choice([0, 0, generator.randint(0, len(children)), len(children)]), element)
        return "".join(children)

    batches = []
    for index in range(generator.randint(1, 4)):
        orders = [generate_order() for _ in range(generator.randint(1, 5))]
        currency = f'<Currency code="c{index}">{generator.randrange(9)}</Currency>'
        batches.append(f'<Batch name="b{index}">{insert_randomly(orders, currency)}</Batch>')
    return f"<Root>{insert_randomly(batches, '<Version>2</Version>')}</Root>"


@pytest.mark.parametrize("file_count", [3, pytest.param(150, marks=pytest.mark.thorough)])
def test_streamed_path_equals_whole_tree_or_fails(file_count, monkeypatch):
    generator = random.Random(1)
    streamed_count = 0
    for path in PATHS * file_count:
        text = generate_file(generator)
        expected = evaluate_on_whole_tree(text, path)
        assert read_values(text, path, 2**22, monkeypatch) == expected, (path, text)
        block_size = generator.randint(20, 200)
        try:
            actual = read_values(text, path, block_size, monkeypatch)
        except FileFailed as failure:
            assert "too large" in str(failure)
            continue
        assert actual == expected, (path, text, block_size)
        streamed_count += 1
    assert streamed_count > len(PATHS) * file_count / 2


@pytest.mark.parametrize("path", ["../Currency", "/Root/Batch/Currency", "following-sibling::Currency"])
def test_late_fallback_fails_file(bay, monkeypatch, path):
    monkeypatch.setattr("loadbay.reading.text.BLOCK_SIZE", 100)
    currency = {"from": ["Currency", path], "optional_column": True, "default": "USD"}
    bay.feed({"id": {}, "currency": currency}, format=FORMAT)
    orders = "".join(f"<Order><id>{number}</id><Currency>CHF</Currency></Order>" for number in range(1, 9))
    bay.drop("a.xml", f"<Root><Batch><Order><id>0</id></Order>{orders}<Currency>EUR</Currency></Batch></Root>")
    bay.drop("b.xml", "<Root><Batch><Order><id>9</id></Order><Currency>EUR</Currency></Batch></Root>")
    failed_file, _ = bay.project.run().files
    assert "stands after its records" in failed_file.reason
    assert bay.sql() == [("9", "EUR")]


def test_unread_late_fallback_is_accepted(monkeypatch):
    text = f"<Root><Batch>{'<Order><Own>CHF</Own></Order>' * 9}<Currency>EUR</Currency></Batch></Root>"
    assert read_values(text, "../Currency", 50, monkeypatch) == ["CHF"] * 9


@pytest.mark.parametrize("path", ["../Currency", "/Root/Batch/Currency", "count(../Order)", "Id[. = ../../Currency]"])
def test_subpath_is_evaluated_once_per_anchor(monkeypatch, path):
    calls = []
    evaluate = SubpathCache._evaluate
    monkeypatch.setattr(SubpathCache, "_evaluate", lambda *arguments: calls.append(1) or evaluate(*arguments))
    text = f"<Root><Batch><Currency>1</Currency>{'<Order><Id>1</Id></Order>' * 500}</Batch></Root>"
    assert read_values(text, path, 2**22, monkeypatch) == evaluate_on_whole_tree(text, path)
    assert len(calls) == 1


def test_union_of_records_keeps_document_order():
    text = "<Root><A><id>1</id></A><B><id>2</id></B><B><id>0</id></B><C><id>3</id></C><A><id>4</id></A></Root>"
    records = read(text, "id", format={"kind": "xml", "records": "A | B[id > 0] | C[1]"})
    assert [cells["id"] for _, cells in records] == ["1", "2", "3", "4"]


def test_shared_value_with_too_many_matches_fails(monkeypatch):
    text = f"<Root><Batch>{'<Currency>EUR</Currency><Order/>' * 1001}</Batch></Root>"
    with pytest.raises(FileFailed, match="more than 1,000 times"):
        read_values(text, "../Currency", 2**22, monkeypatch)


@pytest.mark.parametrize(
    ("template", "item"),
    [
        ("<Root><Batch><Order><id>1</id></Order><Order {}><id>2</id></Order></Batch></Root>", 'a{}="" '),
        ("<Root {}><Batch><Order><id>1</id></Order></Batch></Root>", 'a{}="" '),
        ("<Root><Batch><Order>{}</Order><Order><id>2</id></Order></Batch></Root>", "<a/>"),
        pytest.param("<Root><Batch><Order><id>2</id></Order></Batch>{}</Root>", "<a/>", marks=pytest.mark.thorough),
    ],
    ids=["record attributes", "root attributes", "record elements", "outside elements"],
)
def test_node_limit_applies_to_last_block(bay, template, item):
    bay.feed("id", format=FORMAT)
    bay.drop("a.xml", template.format("".join(map(item.format, range(1_200_000)))))
    bay.drop("b.xml", "<Root><Batch><Order><id>9</id></Order></Batch></Root>")
    failed_file, _ = bay.project.run().files
    assert "more than 1,000,000 nodes" in failed_file.reason
    assert bay.sql() == [("9",)]
