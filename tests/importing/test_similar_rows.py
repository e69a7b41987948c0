"""`gate.similar_rows`, mostly as `loadbay:camt053` sets it."""

import random
from datetime import date, timedelta

import pytest
from standard_files import build_camt, build_entry, build_message, build_statement, parse_amount
from support import thorough

FIRST = build_entry("10.00", "2026-03-02", reference="B-1", text="R-1")
SECOND = build_entry("20.00", "2026-03-03", reference="B-2", text="R-2")
THIRD = build_entry("30.00", "2026-03-04", reference="B-3", text="R-3")
TICKET = build_entry("-2.50", text="Ticket")


def declare_feed(harness, **settings):
    harness.feed({}, key=None, extends="loadbay:camt053", **settings)


def run_file(harness, content):
    """Drop `content`, run the feed, and return the new file."""
    harness.drop(f"{len(harness.project.files()) + 1}.xml", content)
    result = harness.project.run()
    assert result.troubles == []
    return result.files[-1]


def list_amounts(harness):
    return [amount for (amount,) in harness.sql("SELECT amount FROM t ORDER BY rowid")]


@pytest.mark.both_stages
def test_overlapping_statement_waits_for_a_person(staged):
    declare_feed(staged)
    run_file(staged, build_camt("X-1", FIRST, SECOND))
    overlapping = build_camt("X-2", SECOND, THIRD)
    preview = staged.cli("check", "test", staged.drop("b.xml", overlapping, "elsewhere"))
    assert "resembles row 1:2" in preview.out + preview.err

    file = run_file(staged, overlapping)
    assert file.reasons == ["similar_rows"]
    assert "Row 2:1 resembles row 1:2" in file.gate
    assert list_amounts(staged) == ["10.00", "20.00"]

    staged.project.dismiss(["2:1"], reason="booked from X-1")
    staged.project.approve(2, reason="the rest is new")
    assert run_file(staged, overlapping).reasons == []
    assert list_amounts(staged) == ["10.00", "20.00", "30.00"]


@pytest.mark.thorough
def test_approval_books_a_similar_entry(bay):
    declare_feed(bay)
    run_file(bay, build_camt("X-1", TICKET))
    assert run_file(bay, build_camt("X-2", TICKET)).reasons == ["similar_rows"]
    bay.project.approve(2, reason="a second ride")
    bay.project.run()
    assert list_amounts(bay) == ["-2.50", "-2.50"]


@pytest.mark.parametrize("is_purged", [thorough(False), True])
def test_changed_or_overlapping_entry_is_not_booked_again(bay, is_purged):
    declare_feed(bay)
    run_file(bay, build_camt("X-1", FIRST, SECOND))
    if is_purged:
        bay.project.purge(older_than="0s")
    contents = {
        "text": build_camt("X-1", FIRST, SECOND.replace("R-2", "R-2 corrected")),
        "amount": build_camt("X-1", FIRST, SECOND.replace("20.00", "21.00")),
        "date": build_camt("X-1", FIRST, SECOND.replace("03-03", "03-09")),
        "page": build_camt("X-1", SECOND, page=2),
        "id and text": build_camt("X-2", SECOND.replace("R-2", "other")),
        "id and reference": build_camt("X-2", SECOND.replace("B-2", "1")),
    }
    for change, content in contents.items():
        file = run_file(bay, content)
        assert file.reasons == ["similar_rows"], change
        bay.project.withdraw(file.id, reason="sent again")
    assert list_amounts(bay) == ["10.00", "20.00"]


def test_statements_that_overlap_within_one_file_wait(bay):
    declare_feed(bay)
    message = build_message(build_statement("X-1", FIRST, SECOND), build_statement("X-2", FIRST, SECOND, THIRD))
    assert "1:3 to 1:4. Row 1:3 resembles row 1:1" in run_file(bay, message).gate


def test_copy_of_a_held_statement_waits_too(bay):
    declare_feed(bay)
    run_file(bay, build_camt("X-1", FIRST))
    run_file(bay, build_camt("X-2", FIRST, SECOND))
    run_file(bay, build_camt("X-2", FIRST, SECOND))
    bay.project.withdraw(2, reason="sent again")
    bay.project.run()
    assert list_amounts(bay) == ["10.00"]


def test_withdrawn_statement_holds_no_other(bay):
    declare_feed(bay)
    bay.drop("1.xml", build_camt("X-1", FIRST))
    bay.project.import_files()
    bay.project.withdraw(1, reason="wrong download")
    assert run_file(bay, build_camt("X-2", FIRST)).reasons == []
    assert list_amounts(bay) == ["10.00"]


def test_equal_entries_of_one_statement_are_all_booked(bay):
    declare_feed(bay)
    contents = [
        build_camt("X-1", TICKET, TICKET, page=1),
        build_camt("X-1", TICKET, TICKET, TICKET, page=1),
        build_camt("X-1", TICKET, page=2),
        build_camt("X-2", TICKET, account="DE89370400440532013000"),
    ]
    assert [run_file(bay, content).reasons for content in contents] == [[]] * 4
    assert list_amounts(bay) == ["-2.50"] * 5


@pytest.mark.thorough
def test_empty_fields_disable_an_entry_of_the_base(bay):
    declare_feed(
        bay,
        gate={
            "similar_rows": [{"name": name, "fields": []} for name in ("same_reference", "same_amount", "same_text")]
        },
    )
    run_file(bay, build_camt("X-1", FIRST))
    assert run_file(bay, build_camt("X-2", FIRST)).reasons == []


def test_csv_feed_compares_rows_staged_before_the_setting(bay):
    fields = {"id": {}, "name": {}, "total": {"type": "decimal"}}
    bay.feed(fields)
    bay.take("1,Ann,5.00", "2,Bob,6", "3,Cy,7", header="id,name,total")
    bay.project.erase("test", "3")
    bay.feed(fields, amount="total", gate={"similar_rows": [{"name": "same_payment", "fields": ["name", "total"]}]})
    assert bay.take("4,Ann,6", header="id,name,total").files[-1].reasons == []
    assert bay.take("5,Ann,5", header="id,name,total").files[-1].reasons == ["similar_rows"]


@pytest.mark.parametrize(
    ("opening", "entries", "expected_reasons"),
    [
        ("495.00", [TICKET], []),
        ("497.50", [TICKET, TICKET, THIRD], ["similar_rows"]),
        ("490.00", [TICKET], ["similar_rows"]),
    ],
    ids=["continues", "repeats the last statement", "has no predecessor"],
)
def test_equal_entry_is_exempt_only_if_balances_continue(bay, opening, entries, expected_reasons):
    declare_feed(bay)
    run_file(bay, build_camt("X-1", TICKET, opening="500.00"))
    assert run_file(bay, build_camt("X-2", TICKET, opening="497.50")).reasons == []
    assert run_file(bay, build_camt("X-3", *entries, opening=opening)).reasons == expected_reasons


def test_equal_reference_waits_although_balances_continue(bay):
    declare_feed(bay)
    run_file(bay, build_camt("X-1", FIRST, opening="500.00"))
    assert run_file(bay, build_camt("X-2", FIRST, opening="510.00")).reasons == ["similar_rows"]


def generate_history(seed, day_count, *, has_references, statements_per_day):
    """Yield healthy statements, in which rent, fees, tickets and subscriptions recur with equal amounts and texts.

    The ids start again each month. Some statements have two pages, and some entries are booked a day late.
    """
    generator = random.Random(seed)
    reference_count = 0
    balance = 500
    for day_index in range(day_count):
        day = date(2026, 1, 1) + timedelta(days=day_index)
        payments = [("-0.50", "Bank", "Account fee"), *[("-2.50", "City Transit", "Ticket")] * generator.randrange(4)]
        payments += [("-900.00", "Landlord", "Rent")] * (day.day == 1)
        payments += [("9.99", f"Member {generator.randrange(200)}", "Fee") for _ in range(generator.randrange(8))]
        entries = []
        for amount, party, text in payments:
            reference_count += 1
            reference = f"B-{reference_count}" if has_references else ""
            entries.append(build_entry(amount, day.isoformat(), reference=reference, party=party, text=text))
        if generator.random() < 0.2:
            late_amount = f"{generator.randrange(100, 5000)}.00"
            entries.append(build_entry(late_amount, (day - timedelta(days=1)).isoformat(), text="Late booking"))
        generator.shuffle(entries)
        for part in range(statements_per_day):
            own_entries = entries[part::statements_per_day]
            page_count = generator.choice([1, 1, 1, 2])
            for page in range(page_count):
                page_entries = own_entries[page::page_count]
                yield build_camt(f"{day.day}-{part}", *page_entries, page=page + 1, opening=balance)
                balance += sum(map(parse_amount, page_entries))


@pytest.mark.parametrize(
    ("seed", "day_count", "has_references", "statements_per_day"),
    [
        (2, 4, False, 2),
        thorough(3, 45, True, 1),
        thorough(4, 45, False, 1),
        thorough(6, 15, False, 2),
        thorough(7, 10, True, 4),
    ],
)
def test_healthy_statements_are_not_held(bay, seed, day_count, has_references, statements_per_day):
    declare_feed(bay)
    contents = list(
        generate_history(seed, day_count, has_references=has_references, statements_per_day=statements_per_day)
    )
    for index, content in enumerate(contents):
        bay.drop(f"{index:04}.xml", content)
    assert [file.name for file in bay.project.run().files if file.reasons] == []
    assert len(list_amounts(bay)) == sum(content.count("<Ntry>") for content in contents)
