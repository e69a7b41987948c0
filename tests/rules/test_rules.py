from datetime import date, datetime
from decimal import ROUND_HALF_UP, Context, Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import judge, make_feed

from loadbay.errors import SetupError

BAD = object()


def values(texts, **field):
    return [row["x"] if valid else BAD for row, _, valid in judge({"x": field}, [{"x": t} for t in texts])]


def problem(text, **field):
    ((_, problems, _),) = judge({"x": field}, [{"x": text}])
    (found,) = problems
    return found.rule, found.severity, found.message


def expect(cases, **field):
    assert dict(zip(cases, values(cases, **field), strict=True)) == cases


def test_text_stays_text_and_is_trimmed_of_all_white_space():
    expect({"007": "007", "NA": "NA", "\u00a0 a\u3000": "a", " \t": None, "": None})
    expect({" a ": " a ", "": None}, trim=False)


def test_booleans():
    expect({"TRUE": True, "y": True, "1": True, "No": False, "f": False, "2": BAD, "": None}, type="boolean")


def test_integers():
    cases = {"007": 7, "-5": -5, "+5": 5, "1,234": 1234, "12.0": 12, "(4)": -4, "1e3": 1000}
    expect(cases | dict.fromkeys(["1.5", "1.000", "9223372036854775808", "x", "١"], BAD), type="integer")


def test_decimals_with_a_point():
    good = {"1,250.00": "1250.00", "(45.00)": "-45.00", "45.00-": "-45.00", ".5": "0.5", "5.": "5"}
    good |= {"1.5E3": "1500", "1.5e-3": "0.0015", "-0.00": "0.00", "1 234.5": "1234.5", "−3": "-3"}
    good |= {"1'234'567": "1234567", "-0.5": "-0.5", "12345678901234567890.123": "12345678901234567890.123"}
    bad = [
        "12,50",
        "NaN",
        "inf",
        "1,23,456",
        "1,2345",
        "--5",
        "(-5)",
        "-5-",
        "1e999",
        "0,500",
        ".",
        "-",
        "1 2",
    ]
    expect(good | dict.fromkeys(bad, BAD), type="decimal")


def test_decimals_with_a_comma():
    expect({"12.000": "12000", "1.234,50": "1234.50", "12.5": BAD, "0,5": "0.5"}, type="decimal", decimal=",")


def test_currency_signs_are_stripped():
    expect({"£1,250.00": "1250.00", "-£3.10": "-3.10", "£ 4": "4"}, type="decimal", strip=["£"])


def test_both_marks():
    cases = {"12000,50": "12000.50", "12.000": "12.000", "1,234,567": "1234567", "1.234,5": "1234.5"}
    expect(cases | {"0,500": "0.500", "1234,567": "1234.567", "12,000": BAD}, type="decimal", decimal=[".", ","])


def test_an_ambiguous_number_says_so_whatever_message_and_fallback_say():
    field = {"type": "decimal", "decimal": [".", ","], "fallback": 0, "message": "no", "severity": "warning"}
    _, severity, message = problem("12,000", **field)
    assert severity == "error"
    assert "ambiguous" in message


@pytest.mark.parametrize("other", ["2.00", "2"])
def test_a_number_that_has_its_scale_is_read_alike_beside_any_other(other):
    expected = {"1.50": "1.50", "-0.00": "0.00", "007.10": "7.10", "-1,234.05": "-1234.05", other: "2.00"}
    assert values(list(expected), type="decimal", scale=2) == list(expected.values())


def test_scale_never_cuts_silently():
    expect({"1.5": "1.50", "1.500": "1.50", "1.505": BAD, "7": "7.00"}, type="decimal", scale=2)
    expect({"1.505": "1.51", "-1.505": "-1.51", "1.50499": "1.50"}, type="decimal", scale=2, round=True)
    assert problem("1.505", type="decimal", scale=2, round=True)[:2] == ("scale", "warning")


def test_a_rounding_warning_does_not_hide_an_error():
    assert problem("9.999", type="decimal", scale=2, round=True, max=5)[:2] == ("max", "error")


@given(st.lists(st.decimals(-(10**15), 10**15, places=6), min_size=1), st.integers(0, 8))
def test_numbers_agree_with_the_decimal_module(numbers, scale):
    for spelling in ("{:f}", "{:,f}", "{:E}"):
        found = values([spelling.format(n) for n in numbers], type="decimal", scale=scale, round=True)
        wanted = [n.quantize(Decimal(10) ** -scale, ROUND_HALF_UP, Context(prec=50)) for n in numbers]
        assert list(map(Decimal, found)) == wanted


def test_dates_are_strict():
    bad = dict.fromkeys(["20230230", "20230229", "2023111", "00000101", "2024-02-29"], BAD)
    expect(bad | {"20240229": "2024-02-29"}, type="date", format="yyyyMMdd")
    expect({"05/03/24": BAD, "5/3/2024": BAD, "05/03/2024": "2024-03-05"}, type="date", format="dd/MM/yyyy")


def test_date_patterns():
    expect({"05-JAN-69": "1969-01-05", "05-jan-68": "2068-01-05"}, type="date", format="dd-MMM-yy")
    cases = {"5/3/2024": "2024-03-05", "45356": "2024-03-05", "60": BAD, "1": "1900-01-01", "9999999": BAD}
    expect(cases, type="date", format=["d/M/yyyy", "excel"])
    expect({"March 5, 2024": "2024-03-05"}, type="date", format="MMMM d, yyyy")
    expect(
        {"05.03.2024 01:02:03.456": "2024-03-05T01:02:03.456"},
        type="datetime",
        format="dd.MM.yyyy HH:mm:ss.SSS",
    )
    expect({"3/5/2024 1:02 pm": "2024-03-05T13:02:00"}, type="datetime", format="M/d/yyyy h:mm a")
    expect({"45356.5": "2024-03-05T12:00:00"}, type="datetime", format="excel")


def test_time_zones_move_a_datetime_and_never_a_date():
    late = "2024-03-05T23:30:00-05:00"
    expect({late: "2024-03-05", "2009-01-01 00:00:00": "2009-01-01", "2024-03-05 25:00": BAD}, type="date")
    cases = {late: "2024-03-06T04:30:00", "2024-03-05T01:02Z": "2024-03-05T01:02:00"}
    expect(cases | {"2024-03-05": "2024-03-05T00:00:00", "2024-3-5": BAD}, type="datetime")
    expect({late: "2024-03-06T04:30:00"}, type="datetime", format="yyyy-MM-dd'T'HH:mm:ssXXX")


@given(st.lists(st.dates(date(1000, 1, 1)), min_size=1))
def test_any_date_reads_back(dates):
    for pattern, spelling in (("yyyyMMdd", "{0:%Y%m%d}"), ("d.M.yyyy", "{0.day}.{0.month}.{0.year}")):
        assert values(map(spelling.format, dates), type="date", format=pattern) == list(map(str, dates))


@given(st.lists(st.text("0123456789.,-+eE()T:Z /x\0é", max_size=25), min_size=1))
def test_no_text_stops_a_batch(texts):
    fields = {kind: {"from": "x", "type": kind} for kind in ("integer", "decimal", "date", "datetime", "boolean")}
    fields["money"] = {
        "from": "x",
        "type": "decimal",
        "scale": 18,
        "round": True,
        "decimal": [",", "."],
        "min": 0,
    }
    fields["serial"] = {"from": "x", "type": "date", "format": ["excel", "yyMMdd"]}
    for (row, problems, _), text in zip(judge(fields, [{"x": t} for t in texts]), texts, strict=True):
        if text.strip():
            assert {name for name, value in row.items() if value is None} <= {p.field for p in problems}


def test_checks_on_a_field():
    expect({"AB": "AB", "ABC": BAD, "AB\nCD": BAD, "": None}, pattern="[A-Z]{2}|X")
    expect({"a": "a", "c": BAD, "": None}, one_of=["a", "b"])
    expect({"1.50": "1.50", "2": BAD}, type="decimal", one_of=[Decimal("1.5")])
    expect({"0": BAD, "1": 1, "9": 9, "10": BAD}, type="integer", min=1, max=9)
    expect({"2023-12-31": BAD, "2024-01-01": "2024-01-01"}, type="date", min=date(2024, 1, 1))
    expect({"a": BAD, "éé": "éé", "abc": BAD}, min_length=2, max_length=2)
    expect({"": BAD, " ": BAD}, required=True)


def test_default_messages_name_the_column_the_value_and_what_was_expected():
    assert problem("abc", type="integer")[2] == 'x is "abc", expected a whole number'
    assert problem("", required=True)[2] == "x is empty"
    assert problem("{}", pattern="a{2}")[2] == 'x is "{}", expected the pattern a{2}'


def test_cleaning_comes_before_typing():
    expect({" ja ": True, "nein": False}, type="boolean", case="upper", map={"JA": True, "NEIN": "no"})
    assert judge({"x": {"default": "d"}}, [{"x": "NULL"}], format={"nulls": ["NULL"]}) == [({"x": "d"}, [], True)]


def test_default_and_fallback():
    field = {"type": "integer", "default": 1, "fallback": 2}
    expect({"": 1, "x": 2, "3": 3}, **field)
    assert problem("x", **field)[:2] == ("fallback", "warning")
    assert problem("", type="integer", fallback=2, severity="error")[:2] == ("fallback", "error")


def test_an_unreadable_value_and_a_missing_key_are_errors_at_any_severity():
    assert problem("x", type="integer", severity="warning")[1] == "error"
    assert not judge({"x": {"severity": "warning"}}, [{"x": ""}], key=["x"])[0][2]


def test_computed_values():
    fields = {
        "net": {"type": "decimal"},
        "tax": {"type": "decimal", "scale": 2, "round": True, "value": "net * 0.19"},
        "where": {"value": "_file || '#' || _row_id"},
        "day": {"type": "date", "value": "_imported_at"},
        "fixed": {"type": "integer", "value": "7"},
    }
    wanted = {"net": "100.50", "tax": "19.10", "where": "a.csv#7:2", "day": "2026-01-02", "fixed": 7}
    assert judge(fields, [{"net": "100.50"}] * 2)[0][0] == wanted


def test_what_uses_a_field_in_error_is_skipped():
    fields = {"a": {"type": "integer"}, "b": {"type": "integer", "value": "COALESCE(a, 0)", "required": True}}
    ((row, problems, _),) = judge(fields, [{"a": "x"}], checks=[{"name": "set", "expect": "b IS NOT NULL"}])
    assert row["b"] is None
    assert [p.field for p in problems] == ["a"]


def test_an_expression_that_fails_costs_only_its_row():
    fields = {"a": {"type": "decimal"}, "share": {"type": "decimal", "value": "10 / a"}}
    rows = judge(fields, [{"a": text} for text in ("4", "0", "5", "0")])
    assert [(row["share"], valid) for row, _, valid in rows] == [
        ("2.5", True),
        (None, False),
        ("2", True),
        (None, False),
    ]
    assert "division by zero" in rows[1][1][0].message


@pytest.mark.parametrize("value", ["a * a", "a + a", "0 - a - a - a"])
def test_whole_numbers_do_not_wrap_around(value):
    fields = {"a": {"type": "integer"}, "result": {"type": "integer", "value": value}}
    assert [valid for *_, valid in judge(fields, [{"a": "3"}, {"a": str(2**62)}])] == [True, False]


def test_null_passes_a_check_and_warnings_hold_nothing_back():
    checks = [{"name": "big", "expect": "a > 5", "severity": "warning", "field": "a"}]
    rows = judge({"a": {"type": "integer"}}, [{"a": ""}, {"a": "1"}], checks=checks)
    assert [([p.rule for p in problems], valid) for _, problems, valid in rows] == [
        ([], True),
        (["big"], True),
    ]


@pytest.mark.parametrize(
    ("field", "says"),
    [
        ({"value": "amont + 1"}, 'Did you mean "amount"'),
        ({"value": "SUM(amount)"}, "one row"),
        ({"value": "amount +"}, "SQL"),
        ({"value": "amount > 'x'"}, "SQL"),
        ({"value": "_imported_at - _imported_at"}, "must give a text"),
        ({"type": "integer", "default": "many"}, "fields.x.default"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(field, says):
    with pytest.raises(SetupError, match=says):
        judge({"amount": {"type": "integer"}, "x": field}, [{"amount": "1"}])


@pytest.mark.parametrize(
    "value",
    [
        "row_number()",
        "ROW_NUMBER() OVER (ORDER BY a)",
        "lag(a) OVER (ORDER BY a)",
        "a / total(a)",
        "count(*)",
        "first_value(a)",
        "max_by(a, a)",
        "bool_or(a > 1)",
        "group_concat(CAST(a AS text))",
        "approx_quantile(a, 0.5)",
        "unnest(a)",
    ],
)
def test_no_value_depends_on_the_other_rows_of_its_batch(value):
    with pytest.raises(SetupError, match="sees one row"):
        judge({"a": {"type": "integer"}, "x": {"value": value}}, [{"a": "1"}, {"a": "2"}])


def test_a_type_with_a_length_is_no_aggregate():
    fields = {"a": {"type": "integer"}, "x": {"value": "CAST(a AS VARCHAR(10))"}}
    assert judge(fields, [{"a": "7"}])[0][0]["x"] == "7"


def test_fields_with_the_same_rules_keep_their_own_values_and_problems():
    fields = {name: {"type": "integer", "from": name.upper()} for name in "abc"}
    rows = [{"A": "1", "B": "x", "C": "3"}, {"A": "y", "B": "5", "C": "z"}]
    assert [
        (values, [(problem.field, problem.message[:8]) for problem in problems])
        for values, problems, _ in judge(fields, rows)
    ] == [
        ({"a": 1, "b": None, "c": 3}, [("b", 'B is "x"')]),
        ({"a": None, "b": 5, "c": None}, [("a", 'A is "y"'), ("c", 'C is "z"')]),
    ]


def test_implied_places_are_never_dropped():
    cases = {"125000": "1250.00", "1,250.00": "1250.00", "125,000": BAD, "125 000": BAD, "1e5": BAD}
    expect(cases, type="decimal", scale=2, implied_scale=2)


@pytest.mark.parametrize("noon", ["2026-07-01T12:00:00", datetime(2026, 7, 1, 12)])
def test_a_time_in_a_setting_is_in_the_zone_of_its_field(noon):
    field = {"type": "datetime", "format": "dd.MM.yyyy HH:mm", "timezone": "Europe/Berlin"}
    assert values(["01.07.2026 12:00", ""], **field, default=noon) == ["2026-07-01T10:00:00"] * 2
    assert values(["01.07.2026 11:59", "01.07.2026 12:00"], **field, min=noon) == [BAD, "2026-07-01T10:00:00"]


def test_fields_whose_settings_only_look_alike_are_judged_apart():
    number = {"type": "decimal", "decimal": ","}
    fields = {"a": number | {"default": Decimal("1.500")}, "b": number | {"default": "1.500"}}
    assert judge(fields, [{"a": "", "b": ""}])[0][0] == {"a": "1.500", "b": "1500"}


@pytest.mark.parametrize("name", ["raw", "raw (EUR)", "off %", "No."])
def test_a_field_is_known_as_an_input_whatever_its_name(name):
    feed = make_feed({name: {}, "other": {}, "amount": {"type": "decimal", "value": f'"{name}"'}})
    assert (feed.inputs_of("amount"), feed.text_behind("amount")) == ({name, "amount"}, [name])
