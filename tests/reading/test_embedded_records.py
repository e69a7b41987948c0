"""Two stray quotes that join several records into one cell."""

import csv
import io
import random

import pytest
from bay import TABLE
from support import make_feed

from loadbay.reading import open_reader

STREETS = ["12 Main St", "Hauptstr. 5", "c/o Miller, Floor 3", "Unit 4, Dock Rd", "Flat 2,Rose Court", "PO Box 17"]
CITIES = ["10115 Berlin", "Springfield, IL 62701", "Leeds, West Yorkshire, LS1 4AP", "Paris,France", "Oslo"]
NOTES = ["Call first, then ring", "Sizes: S, M, L", "Paid 1,250.00", "Thanks,", "Ann", "", 'The 24" model', "a; b"]
COLUMN_GENERATORS = [
    lambda generator: generator.choice(["Ann Lee", "Bob", "Miller, Inc.", "3M"]),
    lambda generator: f"{generator.randrange(1000)}.50",
    lambda generator: f"2026-01-{generator.randint(10, 28)}",
    lambda generator: generator.choice(["DE", "US", ""]),
]


def find_embedded_line(text, fields="id", **settings):
    reader = open_reader(io.BytesIO(text.encode()), make_feed(fields, **settings))
    list(reader)
    return reader.embedded_records_line


def test_stray_quotes_hold_snapshot(bay):
    bay.feed(
        "id name price",
        on_duplicate="replace",
        snapshot={"max_missing_percent": 100},
        target=TABLE | {"mode": "upsert", "on_delete": "delete"},
    )
    lines = [f"K{number},Screen,{number}.50" for number in range(20)]
    assert bay.take(*lines, header="id,name,price").exit_status == 0
    delivered_rows = bay.sql()
    lines[3] = 'K3,"Big,3.50'
    lines[12] = 'K12,24",12.50'
    (file,) = bay.take(*lines, header="id,name,price").files
    assert file.reasons == ["embedded_records"]
    assert file.gate.startswith("Line 5: A quoted cell holds lines")
    assert bay.sql() == delivered_rows


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ('id,name,price\n1,"Big,5\n2,24",6\n', {}),
        ('id;name\r\n1;"Big\r\n2;Small one\r\n\r\n3;24"\r\n', {}),
        ('id,city,name\n1,"Leeds, UK","Big\n2,Oslo,Small\n3,Rome,24"\n', {}),
        ('id,name,city\n1,"Big,Oslo\n2,Small,Rome\n3,24","Leeds, UK"\n', {}),
        ('id||name||price\n1||"Big||5\n2||Small||6\n3||24"||7\n', {"delimiter": "||"}),
        ('id,name,size,price\n1,"Big,1,5\n2,Small\n3,Wide,24",7\n', {"short_rows": "pad"}),
        ('id\n"A1\nA2\nA3"\n', {}),
    ],
)
def test_embedded_records_are_found(text, format):
    assert find_embedded_line(text, format=format) == 2


def test_embedded_record_types_are_found():
    lines = {"head_record": "H;", "line_record": "L;", "columns": ["type", "item", "amount"], "fields": {"item": {}}}
    text = 'H;1\nL;"Big;5\nH;2\nL;24";6\n'
    assert find_embedded_line(text, key="id", format={"columns": ["type", "id"]}, lines=lines) == 2


def test_embedded_records_in_lines_file_hold_pair(bay):
    lines = {"pattern": "lines_*", "fields": {"item": {}}}
    bay.feed("id", lines=lines, source={"pattern": "heads_*"}, target=TABLE | {"lines_table": "l"})
    bay.drop("heads_1.csv", "id\n1\n")
    bay.drop("lines_1.csv", 'id,item\n1,"Big\n1,Small\n1,24"\n')
    (file,) = bay.project.run().files
    assert file.gate.startswith("Line 2 of the lines: A quoted cell")


def generate_rows(generator, text_generator):
    """Return a header and 30 rows, with `text_generator`'s cell at a random index among up to six others."""
    generators = generator.choices(COLUMN_GENERATORS, k=generator.randint(0, 5))
    text_index = generator.randint(0, len(generators))
    generators.insert(text_index, text_generator)
    key_format = generator.choice(["{}", "C{}", "INV-{:05}"])
    header = ["id", *(f"c{index}" for index in range(len(generators)))]
    rows = [[key_format.format(number), *(generate(generator) for generate in generators)] for number in range(30)]
    return [header, *rows], text_index + 1


def generate_multiline_text(generator):
    if generator.random() < 0.5:
        return "\n".join([*generator.sample(STREETS, generator.randint(1, 2)), generator.choice(CITIES)])
    return "\n".join(generator.sample(NOTES, generator.randint(1, 4)))


@pytest.mark.parametrize("file_count", [50, pytest.param(1000, marks=pytest.mark.thorough)])
def test_multiline_addresses_and_notes_are_rarely_held(file_count):
    generator = random.Random(1)
    held_count = 0
    for _ in range(file_count):
        rows, _ = generate_rows(generator, generate_multiline_text)
        text = io.StringIO()
        csv.writer(text, delimiter=generator.choice(",,;")).writerows(rows)
        held_count += find_embedded_line(text.getvalue()) is not None
    print(f"{held_count} of {file_count} healthy files are held")
    assert held_count <= file_count / 200


@pytest.mark.parametrize("file_count", [25, pytest.param(500, marks=pytest.mark.thorough)])
def test_generated_stray_quotes_are_found(file_count):
    generator = random.Random(2)
    for _ in range(file_count):
        rows, text_index = generate_rows(generator, lambda generator: generator.choice(["Screen", "Cable 2 m", "4711"]))
        first = generator.randint(1, 15)
        last = first + generator.randint(1, 12)
        rows[first][text_index] = '"Big'
        rows[last][text_index] = generator.choice(['24"', 'Screen 24"'])
        text = "".join(";".join(row) + "\n" for row in rows)
        assert find_embedded_line(text) == first + 1, text
