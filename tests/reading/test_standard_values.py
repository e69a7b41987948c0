"""The values that `loadbay:camt053` and `loadbay:en16931` deliver."""

import pytest
from bay import TABLE
from standard_files import ACCOUNT, OWNER, build_camt, build_cii, build_entry, build_parties, build_ubl

RETURN = "<RtrInf><Rsn><Cd>AM04</Cd></Rsn><AddtlInf>Funds lacking</AddtlInf></RtrInf>"
RETURN_CODE = "<BkTxCd><Domn><Cd>PMNT</Cd><Fmly><Cd>IDDT</Cd><SubFmlyCd>UPDD</SubFmlyCd></Fmly></Domn></BkTxCd>"
REVERSAL = "<RvslInd>true</RvslInd>"
REFERENCE = "<Strd><CdtrRefInf><Ref>RF18</Ref></CdtrRefInf></Strd>"


def deliver_entries(harness, entries, fields=()):
    harness.feed(dict(fields), key=None, extends="loadbay:camt053")
    harness.drop("a.xml", build_camt("S-1", *entries))
    return harness.project.run()


def deliver_invoices(harness, *contents, **settings):
    harness.feed({}, key=None, extends="loadbay:en16931", target=TABLE | {"lines_table": "l"}, **settings)
    for index, content in enumerate(contents):
        harness.drop(f"{index}.xml", content)
    return harness.project.run()


def build_details(*contents):
    return "".join(f"<TxDtls>{content}</TxDtls>" for content in contents)


def test_camt_text_has_all_remittance_information(bay):
    invoice = "<Strd><RfrdDocInf><Nb>RE-7</Nb></RfrdDocInf><AddtlRmtInf>less discount</AddtlRmtInf></Strd>"
    details_by_text = {
        "Thank you RF18": [f"<RmtInf><Ustrd>Thank you</Ustrd>{REFERENCE}</RmtInf>"],
        "RF18": [f"<RmtInf><Ustrd> </Ustrd>{REFERENCE}</RmtInf>"],
        "RF18 RE-7 less discount": [f"<RmtInf>{REFERENCE}{invoice}</RmtInf>"],
        "Rent RF18": ["<RmtInf><Ustrd>Rent</Ustrd></RmtInf>", f"<RmtInf>{REFERENCE}</RmtInf>"],
        "Fee AM04 Funds lacking": [f"<RmtInf><Ustrd>Fee</Ustrd></RmtInf>{RETURN}"],
        "AM04 Funds lacking": [RETURN],
        None: [""],
    }
    entries = [build_entry("1.00", details=build_details(*details)) for details in details_by_text.values()]
    assert deliver_entries(bay, entries).exit_status == 0
    assert bay.sql("SELECT text FROM t ORDER BY rowid") == [(text,) for text in details_by_text]


def add_account(parties, role):
    return parties.replace("</RltdPties>", f"<{role}Acct><Id><IBAN>{ACCOUNT}</IBAN></Id></{role}Acct></RltdPties>")


def test_camt_counterparty_is_not_the_account_owner(bay):
    collected = build_parties(Dbtr="Cedar KG", Cdtr=OWNER)
    paid = build_parties(Dbtr=OWNER, Cdtr="Cedar KG")
    collected_under_alias = build_parties(Dbtr="Cedar KG", Cdtr="Birch")
    paid_under_alias = add_account(build_parties(Dbtr="Birch", Cdtr="Cedar KG"), "Dbtr")
    version_8 = collected.replace("<Nm>", "<Pty><Nm>").replace("</Nm>", "</Nm></Pty>")
    # Each case has the amount, the transaction details, further elements of the entry, and the counterparty.
    cases = {
        "credit": ("1.00", [collected], "", "Cedar KG"),
        "debit": ("-1.00", [paid], "", "Cedar KG"),
        "returned debit": ("-1.00", [collected + RETURN], "", "Cedar KG"),
        "returned transfer": ("1.00", [paid + RETURN], "", "Cedar KG"),
        "return in version 8": ("-1.00", [version_8 + RETURN], "", "Cedar KG"),
        "return under an alias": ("-1.00", [collected_under_alias + RETURN], "", "Cedar KG"),
        "return by its code": ("-1.00", [RETURN_CODE + collected_under_alias], "", "Cedar KG"),
        "return by its account": ("-1.00", [add_account(collected_under_alias, "Cdtr")], "", "Cedar KG"),
        "return with swapped roles": ("-1.00", [paid + RETURN], "", "Cedar KG"),
        "swapped roles under an alias": ("-1.00", [paid_under_alias + RETURN], "", "Cedar KG"),
        "return with only the owner": ("-1.00", [build_parties(Cdtr=OWNER) + RETURN], "", None),
        "returned batch": ("-1.00", [collected + RETURN] * 2, "", "Cedar KG; Cedar KG"),
        "reversal": ("-1.00", [collected_under_alias + RETURN], REVERSAL, "Cedar KG"),
        "reversal with swapped roles": ("-1.00", [paid], REVERSAL, "Cedar KG"),
        "transfer to an own account": ("-1.00", [build_parties(Cdtr=OWNER)], "", OWNER),
    }
    entries = [
        build_entry(amount, reference=name, details=build_details(*details), extra=extra)
        for name, (amount, details, extra, _) in cases.items()
    ]
    assert deliver_entries(bay, entries).exit_status == 0
    assert dict(bay.sql("SELECT reference, counterparty FROM t")) == {name: case[-1] for name, case in cases.items()}


def test_overridden_path_drops_the_transform(bay):
    entry = build_entry("1.00", details=build_details(f"<RmtInf><Ustrd>Fee</Ustrd></RmtInf>{RETURN}"))
    deliver_entries(bay, [entry], {"text": {"from": "NtryDtls/TxDtls/RmtInf/Ustrd"}})
    assert bay.sql("SELECT text FROM t") == [("Fee",)]


@pytest.mark.parametrize("build_invoice", [build_ubl, build_cii])
def test_invoice_price_is_for_one_unit(bay, build_invoice):
    # Each line states the price 5.00 and the net amount 100.00. Each case has BT-149, the quantity and the unit price.
    cases = [("100", "2000", "0.05"), ("5", "100", "1"), ("0.5", "10", "10")]
    cases += [(base_quantity, "20", "5.00") for base_quantity in (None, "1.000", "0", "20", "5")]
    contents = [
        build_invoice(f"R-{index}", base_quantity=base_quantity, quantity=quantity)
        for index, (base_quantity, quantity, _) in enumerate(cases)
    ]
    assert deliver_invoices(bay, *contents).exit_status == 0
    assert bay.sql("SELECT price FROM l ORDER BY invoice_id") == [(price,) for *_, price in cases]


@pytest.mark.parametrize("build_invoice", [build_ubl, build_cii])
def test_invoice_tax_is_checked_against_its_breakdown(bay, build_invoice):
    wrong_rate = build_invoice("R-1").replace(">19<", ">7<")
    head, _, tail = build_invoice("R-2").replace(">119.00<", ">190.00<").partition(">19.00<")
    if build_invoice is build_ubl:
        wrong_total = f"{head}>90.00<{tail}"
    else:
        wrong_total = f"{head}>19.00<{tail.replace('>19.00<', '>90.00<')}"
    deliver_invoices(bay, wrong_rate, wrong_total)
    assert [[problem.rule for problem in row.problems] for row in bay.project.rows()] == [["BR-CO-17"], ["BR-CO-14"]]

    bay.project.fix("2:1", {"tax_total": "19.00", "gross_total": "119.00", "amount_due": "119.00"})
    bay.project.run()
    assert bay.sql("SELECT invoice_id, tax_total FROM t") == [("R-2", "19.00")]
