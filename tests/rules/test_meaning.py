"""Values that banks and spreadsheets write in their own way."""

import pytest
from support import judge

SIGNED = {"type": "decimal", "negative": ["DR"], "positive": ["CR"]}
IMPLIED = {"type": "decimal", "implied_scale": 2}
BERLIN = {"type": "datetime", "format": "dd.MM.yyyy HH:mm", "timezone": "Europe/Berlin"}
ZONED = {"type": "datetime", "format": "MMM d, yyyy h:mm:ss a z", "zones": {"PST": "-08:00"}}
GERMAN = {"type": "date", "format": "d MMMM yyyy", "locale": "de"}
BORN = {"type": "date", "format": "dd-MMM-yy", "first_year": 1930}


def one(field, text, **settings):
    ((values, problems, valid),) = judge({"a": field}, [{"a": text}], **settings)
    return values["a"] if valid else problems[0].message


@pytest.mark.parametrize(
    ("field", "pairs"),
    [
        (SIGNED, {"5.00 DR": "-5.00", "2,000.00 CR": "2000.00", "dr5": "-5", "0.00 DR": "0.00", "-3": "-3"}),
        (IMPLIED, {"001250": "12.50", "5": "0.05", "00125-": "-1.25", "+0000": "0.00", "12.5": "12.5"}),
        (IMPLIED | SIGNED | {"min": "-2"}, {"000150DR": "-1.50"}),
        (
            GERMAN,
            {
                "16 Oktober 2024": "2024-10-16",
                "3 MÄRZ 2024": "2024-03-03",
                "3 Mrz 2024": "2024-03-03",
                "1 Dez. 2024": "2024-12-01",
            },
        ),
        (GERMAN | {"locale": "fr"}, {"1 juil. 2024": "2024-07-01", "1 juin 2024": "2024-06-01"}),
        (BORN, {"16-Jul-64": "1964-07-16", "29-Feb-00": "2000-02-29", "01-Jan-29": "2029-01-01"}),
        (
            ZONED,
            {"Mar 1, 2024 11:30:00 PM PST": "2024-03-02T07:30:00", "Mar 1, 2024 1:00:00 AM UTC": "2024-03-01T01:00:00"},
        ),
        (BERLIN, {"01.07.2026 12:00": "2026-07-01T10:00:00", "2026-10-25T02:30+01:00": "2026-10-25T01:30:00"}),
        (
            {"type": "datetime", "timezone": "Asia/Tokyo"},
            {"2026-01-02 09:00": "2026-01-02T00:00:00", "2026-01-02T09:00Z": "2026-01-02T09:00:00"},
        ),
        (
            {},
            {
                '="00123"': "00123",
                '=""': None,
                '="a ""b"""': 'a "b"',
                "\u200bI-1 \ufeff": "I-1",
                "=A1": "=A1",
                "#1": "#1",
            },
        ),
        ({"type": "decimal"}, {"\u200e-5.00": "-5.00", '="1.5"': "1.5", "1.5E+3": "1500"}),
    ],
)
def test_what_is_meant(field, pairs):
    assert {text: one(field, text) for text in pairs} == pairs


@pytest.mark.parametrize(
    ("field", "text", "says"),
    [
        (SIGNED, "-5.00 DR", "expected a number"),
        ({"type": "decimal"}, "5.00 DR", "`negative`"),
        (BERLIN, "29.03.2026 02:30", "skips or repeats"),
        (BERLIN | {"fallback": "2026-01-01"}, "25.10.2026 02:30", "skips or repeats"),
        (ZONED, "Mar 1, 2024 11:30:00 PM PDT", "`zones`"),
        ({"type": "date", "format": "d MMMM yyyy"}, "16 Oktober 2024", "`locale`"),
        ({"type": "integer", "decimal": ","}, "4,00638E+12", "lost digits"),
        ({"fallback": "x"}, "#N/A", "spreadsheet's error"),
        ({"pattern": "I-1"}, "I\u200b-1", "I<U+200B>-1"),
    ],
)
def test_what_would_be_wrong_is_an_error(field, text, says):
    assert says in one(field, text)


def test_a_key_is_stricter_than_a_text():
    assert [one({}, "4.00638E+12"), one({}, "12E345", key="a")] == ["4.00638E+12", "12E345"]
    assert "lost digits" in one({}, "4.00638E+12", key="a")
    assert one({}, "#N/A", format={"nulls": "#N/A"}) is None


def test_check_warns_of_a_setting_that_drops_the_sign(bay):
    bay.feed({"id": {"type": "decimal", "strip": ["DR", "CR"]}})
    assert "with it the sign" in bay.cli("check", "test", bay.drop("a.csv", "id\n5 DR\n")).err
