import io
import re
import zipfile
from datetime import datetime, time

import pytest
import xlsxwriter
from support import read
from writers import old_workbook, workbook, zipped

DECIMAL = {"type": "decimal"}


def rows_of(bay, data, fields, **settings):
    bay.feed(fields, key=None, **settings)
    preview = bay.project.check("test", bay.drop("a.xlsx", data))
    return preview.file.reason or [row.error_detail or tuple(row.entity.values()) for row in preview.rows]


def rewritten(data, change):
    archive = zipfile.ZipFile(io.BytesIO(data))
    return zipped(**{name: (change if "sheet1" in name else bytes)(archive.read(name)) for name in archive.namelist()})


DAY, MOMENT = datetime(2026, 3, 1), datetime(2026, 3, 9, 14, 5)
SHOWN = [
    *[(0, '_(* #,##0.00_);_(* (#,##0.00);_(* "-"??_)', "0"), (12, "#,##0.00 USD", "12.00 USD")],
    *[(1067, "00000", "01067"), (1234567, "000-0000", "123-4567"), (42, '"INV-"0000', "INV-0042")],
    *[(1234.5, "#,##0.00", "1,234.50"), (1.2345, "0.00", "1.2345"), (2.5, "0", "2.5"), (0.19, "0%", "19%")],
    *[(0.075, "0%", "7.5%"), (-5, "0.00;(0.00)", "(5.00)"), (-5, "0.00;[Red]0.00", "-5.00"), (0, '0;-0;"-"', "0")],
    *[(5, "[$€-407] #,##0.00", "€ 5.00"), (4006381333931, "0.00E+00", "4006381333931"), (1234567, "#,##0,", "1234567")],
    *[(5551234, "[<=9999999]###-####;(###) ###-####", "555-1234"), (1.5, "# ?/?", "1 1/2"), (7, "@", "7")],
    *[(2125551234, "[<=9999999]###-####;(###) ###-####", "(212) 555-1234"), (1.23, "# ?/?", "1.23"), (7, ";;;", "7")],
    *[
        (DAY, "dd.mm.yyyy", "01.03.2026"),
        (DAY, "mmm-yy", "Mar-26"),
        (MOMENT, "d/m/yyyy h:mm AM/PM", "9/3/2026 2:05 PM"),
    ],
    *[(MOMENT, "dd.mm.yyyy", "2026-03-09 14:05:00"), (DAY, "mm-dd-yy", "2026-03-01"), (time(9, 5), "hh:mm", "09:05")],
    *[
        (1.5, "[h]:mm", "36:00"),
        (0.3125, "[h]:mm", "7:30"),
        (0.0625, "[mm]:ss", "90:00"),
        (250.1 - 250, "0.00", "0.10"),
    ],
]


@pytest.mark.parametrize("write", [workbook, old_workbook])
def test_a_text_field_gets_what_is_shown_but_loses_no_digit(write):
    data = write(
        [["a"], *([value] for value, _, _ in SHOWN)], [(f"A{n}", code) for n, (_, code, _) in enumerate(SHOWN, 2)]
    )
    assert [cells["a"] for _, cells in read(data, "a")] == [text for _, _, text in SHOWN]


def test_a_percentage_is_what_its_csv_would_give(bay):
    data = workbook([["a", "b"], [0.19, 0.19]], [("A2", "0%"), ("B2", "0%")])
    assert rows_of(bay, data, {"a": DECIMAL | {"strip": "%"}, "b": DECIMAL}) == [("19", "0.19")]


def test_a_cell_that_is_merged_downwards_stands_in_each_row(bay):
    rows = [["order", "discount", "item"], ["O-1", 10, "a"], [None, None, "b"], [None, None, None], [None, None, "c"]]
    fields = {"order": {}, "discount": {"default": "0"}, "item": {}}
    found = rows_of(bay, workbook(rows, merged=["A2:A4", "B2:B3"]), fields)
    assert found == [("O-1", "10", "a"), ("O-1", "10", "b"), (None, "0", "c")]


def test_errors_and_formulas_without_a_result_are_errors(bay):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["a", 0, "=1+1"])
        sheet.write_formula("A4", "=1+1", None, 2)
        sheet.write_formula("A5", "=B1/0", None, "#DIV/0!")
    zero, stale, two, error = rows_of(bay, buffer.getvalue(), {"a": DECIMAL | {"fallback": 9}})
    assert (zero, two) == (("0",), ("2",)) and "never calculated" in stale and "#DIV/0!" in error
    assert "never calculated" in rows_of(bay, workbook([["a"], ["=1+1"]]), {"a": {}})[0]


def test_rows_that_are_stored_out_of_order_keep_their_place():
    def backwards(xml):
        return xml.replace(b"".join(rows := re.findall(rb"<row .*?</row>", xml)), b"".join(rows[::-1]))

    data = rewritten(workbook([["a"], ["x"], [], ["y"]]), backwards)
    assert read(data, "a") == [(2, {"a": "x"}), (4, {"a": "y"})]


def test_a_number_that_reaches_a_decimal_comma_through_text_is_not_misread(bay):
    fields = {"text": {"deliver": False}, "net": DECIMAL | {"value": "text", "decimal": ","}}
    unsure, *others = rows_of(bay, workbook([["text"], [2.375], [12], ["1.234,50"]]), fields)
    assert "ambiguous" in unsure and others == [("12",), ("1234.50",)]


def test_several_sheets(bay):
    fields = {"id": {}, "total": DECIMAL, "note": {"optional_column": True}}
    sheets = {
        "Help": [["Fill in the others"]],
        "Feb": [["Title"], ["note", "Total", "ID"], ["n", 3, "c"], ["", "x", "d"]],
    }
    data = workbook([["id", "total"], ["a", 1], ["b", 2]], **sheets)
    assert '"Sheet" and "Feb"' in rows_of(bay, data, fields)
    assert rows_of(bay, data, fields, format={"sheet": "Sheet"}) == [("a", "1", None), ("b", "2", None)]
    *good, bad = rows_of(bay, data, fields, format={"sheet": "*"})
    assert good == [("a", "1", None), ("b", "2", None), ("c", "3", "n")] and bad.startswith(
        'Sheet "Feb" row 4: total is'
    )
    (file,) = bay.project.run().files
    assert list(bay.statuses()) == ["1:2", "1:3", "1:6", "1:7"] and 'sheet "Help"' in file.skipped[0]
    assert "Feb" in (bay.folder / file.error_file).read_text()


def by_hand(rows, shared="", styles="", book="", prefix=""):
    """A workbook as a program of its own writes it."""
    relation = '<Relationship Id="{0}" Type="http://purl.oclc.org/ooxml/officeDocument/{0}" Target="{1}"/>'
    parts = {
        "worksheet": "/Data/One.xml",
        "sharedStrings": "texts.xml",
        "styles": "missing.xml" if not styles else "s.xml",
    }
    sheet = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    related = "".join(map(relation.format, parts, parts.values()))
    return zipped(
        **{
            "[Content_Types].xml": "<Types/>",
            "_rels/.rels": f"<Relationships>{relation.format('officeDocument', 'book.xml')}</Relationships>",
            "_rels/book.xml.rels": f"<Relationships>{related}</Relationships>",
            "book.xml": f'<workbook xmlns:r="r">{book}<sheets><sheet name="One" r:id="worksheet"/></sheets></workbook>',
            "data\\one.xml": re.sub(r"<(/?)(?=\w)", rf"<\1{prefix}", sheet),
            "texts.xml": f"<sst>{shared}</sst>",
            "s.xml": f"<styleSheet><cellXfs><xf/>{styles}</cellXfs></styleSheet>",
        }
    )


HEAD = '<row><c t="inlineStr"><is><t>a</t></is></c></row>'


@pytest.mark.parametrize("prefix", ["", "x:"])
def test_what_other_programs_write_is_read(prefix):
    cells = {
        "<c t='s'>\n<v> 0 </v></c>": "left_x000D_over\r",
        '<c t="s" s="99"><v>2</v></c>': "R&D dept",
        '<c t="d" s="1"><v>2026-03-14</v></c>': "2026-03-14",
        '<c s="1" cm="1"><v>46053</v></c>': "2026-01-31",
        '<c t="b"><v>True</v></c>': "TRUE",
        '<c t="inlineStr"><is><r><t>John</t></r><r><t> </t></r><r><t>Doe</t></r></is></c>': "John Doe",
        '<c t="str"><v><![CDATA[a&b]]></v></c>': "a&b",
        "<c><v>-12345678901234567</v><f>A1</f></c>": "-12345678901234567",
        '<c t="str"><f t="shared" si="0"/><v>a&lt;b_x005F_x0041_</v></c>': "a<b_x0041_",
        '<!-- <c><v>1</v></c> --><c t="n"><v>1.0E7</v></c>': "10000000",
        '<c t="inlineStr"><is><t xml:space="preserve">_x005F_x0041_ _x20AC_</t></is></c>': "_x0041_ €",
    }
    shared = (
        "<si><t>left_x005F_x000D_over_x000D_</t></si><si/><si><r><t>R&amp;D</t></r><r><t xml:space='preserve'> dept"
    )
    rows = HEAD + '<row><c t="s"><v/></c></row>' + "".join(f"<row>{cell}</row>" for cell in cells)
    data = by_hand(rows, shared + "</t></r><rPh><t>x</t></rPh></si>", '<xf numFmtId="31"/>', prefix=prefix)
    assert read(data, "a") == [(line, {"a": text}) for line, text in enumerate(cells.values(), 3)]


def test_the_noise_of_a_subtraction_is_no_decimal_place(bay):
    data = workbook([["a"], [250.1 - 250], [1234567.89 - 1234567.79], [0.1 + 0.2 - 0.3], [0.105], [0.10000001]])
    *good, third, eighth = rows_of(bay, data, {"a": DECIMAL | {"scale": 2}})
    assert good == [("0.10",), ("0.10",), ("0.00",)] and "at most 2" in third and "at most 2" in eighth


def test_a_bare_serial_counts_from_the_workbooks_own_first_day(bay):
    data = by_hand(HEAD + "<row><c><v>44591</v></c></row>", book='<workbookPr date1904="true"/>')
    assert rows_of(bay, data, {"a": {"type": "date", "format": "excel"}}) == [("2026-01-31",)]


@pytest.mark.parametrize(
    ("rows", "shared", "says"),
    [
        (lambda: '<row><c t="s"><v>0</v></c></row>' * 3000, 900_000, "would fill the memory"),
        (lambda: f"<row>{'<c/>' * 5_000_000}</row>", 1, "more than 16 MB"),
        (lambda: f"<row>{'<c/>' * 50_000}<c><v>1</v></c></row>", 1, "beyond what a sheet can hold"),
        (lambda: '<row r="2"><c r="A2"><v>1</v></c><c r="XFD999999"><v>1</v></c></row>', 1, "too far apart"),
        (lambda: '<row r="2"><c r="A2"><v>1</v></c></row>' * 2, 1, "row 2 twice"),
        (lambda: '<row><c t="s"><v>7</v></c></row>', 1, "a text that it lacks"),
    ],
)
def test_a_workbook_that_would_cost_too_much_or_lose_a_cell_fails(bay, rows, shared, says):
    assert says in rows_of(bay, by_hand(HEAD + rows(), f"<si><t>{'x' * shared}</t></si>"), {"a": {}})


def test_a_long_text_that_is_merged_over_many_rows_fails(bay):
    rows = "".join(f'<row r="{n}"><c r="B{n}"><v>1</v></c></row>' for n in range(3, 9000))
    first, merged = (
        '<row r="2"><c r="A2" t="s"><v>0</v></c></row>',
        '</sheetData><mergeCell ref="A2:A9000"/><sheetData>',
    )
    assert "would fill the memory" in rows_of(
        bay, by_hand(HEAD + first + rows + merged, f"<si><t>{'x' * 900_000}</t></si>"), {"a": {}}
    )


def test_a_stray_cell_in_the_far_corner_costs_only_its_row():
    rows = HEAD + '<row><c><v>1</v></c></row><row r="1048576"><c r="XFD1048576"><v>2</v></c></row>'
    (_, good), (line, fault, _) = read(by_hand(rows), "a")
    assert good == {"a": "1"} and line == 1048576 and "Expected 1 fields" in fault


def test_a_sheet_gives_the_same_rows_in_pieces_of_any_size(set_limits):
    rows = [["a", "b"], *([f"t{n}" if n % 9 == 1 else None, n / 4] for n in range(1, 300))]
    data = workbook(rows, merged=[f"A{n + 1}:A{n + 9}" for n in range(1, 290, 9)])
    whole = read(data, "a b")
    set_limits(workbook_chunk_bytes=700)
    assert read(data, "a b") == whole and whole[17] == (19, {"a": "t10", "b": "4.5"})


def test_a_lookup_gives_a_number_field_the_value_and_a_text_field_what_is_shown(bay):
    formats = [("A2", "000"), ("B2", "#,##0.00"), ("C2", "0%"), ("D2", "dd.mm.yyyy")]
    (bay.folder / "list.xlsx").write_bytes(workbook([["id", "price", "vat", "since"], [7, 1250, 0.19, DAY]], formats))
    types = {"price": "decimal", "vat": "decimal", "since": "date"}
    fields = {name: {"from": "id", "type": type, "lookup": f"list.{name}"} for name, type in types.items()}
    fields |= {"shown": {"from": "id", "lookup": "list.price"}}
    found = rows_of(bay, b"id\n007\n", fields, lookups={"list": {"file": "list.xlsx"}})
    assert found == [("1250", "0.19", "2026-03-01", "1,250.00")]
