"""Builds camt.053 statements and EN 16931 invoices for the tests."""

from decimal import Decimal

ACCOUNT = "DE02120300000000202051"
OWNER = "Birch Works AG"


def build_entry(amount, day="2026-03-02", *, reference="", party="Cedar KG", text="", details=None, extra=""):
    """Return an `Ntry` element. A negative `amount` is a debit. `details` replaces the content of `NtryDtls`."""
    is_debit = amount.startswith("-")
    role = "Cdtr" if is_debit else "Dbtr"
    if details is None:
        details = f"<TxDtls>{build_parties(**{role: party})}<RmtInf><Ustrd>{text}</Ustrd></RmtInf></TxDtls>"
    return (
        f'<Ntry><Amt Ccy="EUR">{amount.lstrip("-")}</Amt><CdtDbtInd>{"DBIT" if is_debit else "CRDT"}</CdtDbtInd>'
        f"<Sts>BOOK</Sts><BookgDt><Dt>{day}</Dt></BookgDt><ValDt><Dt>{day}</Dt></ValDt>"
        f"<AcctSvcrRef>{reference}</AcctSvcrRef><BkTxCd/><NtryDtls>{details}</NtryDtls>{extra}</Ntry>"
    )


def build_parties(**names_by_role):
    parties = "".join(f"<{role}><Nm>{name}</Nm></{role}>" for role, name in names_by_role.items())
    return f"<RltdPties>{parties}</RltdPties>"


def _parse_amount(entry):
    amount = Decimal(entry.partition('">')[2].partition("<")[0])
    is_debit = entry.partition("<CdtDbtInd>")[2].startswith("DBIT")
    return -amount if is_debit else amount


def _build_balance(code, amount):
    return (
        f'<Bal><Tp><CdOrPrtry><Cd>{code}</Cd></CdOrPrtry></Tp><Amt Ccy="EUR">{abs(amount)}</Amt>'
        f"<CdtDbtInd>{'DBIT' if amount < 0 else 'CRDT'}</CdtDbtInd><Dt><Dt>2026-03-04</Dt></Dt></Bal>"
    )


def build_statement(statement_id, *entries, account=ACCOUNT, opening="500.00", page=None):
    """Return a `Stmt` element whose closing balance is `opening` plus the `entries`."""
    closing = Decimal(opening) + sum(map(_parse_amount, entries))
    pagination = f"<StmtPgntn><PgNb>{page}</PgNb></StmtPgntn>" if page else ""
    return (
        f"<Stmt><Id>{statement_id}</Id>{pagination}"
        f"<Acct><Id><IBAN>{account}</IBAN></Id><Ccy>EUR</Ccy><Ownr><Nm>{OWNER}</Nm></Ownr></Acct>"
        f"{_build_balance('OPBD', Decimal(opening))}{_build_balance('CLBD', closing)}{''.join(entries)}</Stmt>"
    )


def build_message(*statements):
    return (
        '<?xml version="1.0" encoding="UTF-8"?><Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.02">'
        f"<BkToCstmrStmt><GrpHdr><MsgId>M1</MsgId></GrpHdr>{''.join(statements)}</BkToCstmrStmt></Document>"
    )


def build_camt(statement_id, *entries, **options):
    """Return a camt.053 file with one statement."""
    return build_message(build_statement(statement_id, *entries, **options))


def build_ubl(invoice_id, *, price="5.00", base_quantity=None, quantity="20", line_amount="100.00"):
    """Return a UBL invoice with one line. Its totals are 100.00 net and 119.00 gross."""
    base = f'<BaseQuantity unitCode="H87">{base_quantity}</BaseQuantity>' if base_quantity else ""
    return f"""<Invoice xmlns="urn:oasis:names:specification:ubl:schema:xsd:Invoice-2">
<ID>{invoice_id}</ID><IssueDate>2026-03-02</IssueDate><InvoiceTypeCode>380</InvoiceTypeCode>
<DocumentCurrencyCode>EUR</DocumentCurrencyCode>
<AccountingSupplierParty><Party>
  <PartyTaxScheme><CompanyID>DE111111117</CompanyID><TaxScheme><ID>VAT</ID></TaxScheme></PartyTaxScheme>
  <PartyLegalEntity><RegistrationName>Alder Tools GmbH</RegistrationName></PartyLegalEntity>
</Party></AccountingSupplierParty>
<AccountingCustomerParty><Party>
  <PartyLegalEntity><RegistrationName>{OWNER}</RegistrationName></PartyLegalEntity>
</Party></AccountingCustomerParty>
<TaxTotal><TaxAmount currencyID="EUR">19.00</TaxAmount><TaxSubtotal>
  <TaxableAmount currencyID="EUR">100.00</TaxableAmount><TaxAmount currencyID="EUR">19.00</TaxAmount>
  <TaxCategory><ID>S</ID><Percent>19</Percent></TaxCategory>
</TaxSubtotal></TaxTotal>
<LegalMonetaryTotal>
  <LineExtensionAmount>100.00</LineExtensionAmount><TaxExclusiveAmount>100.00</TaxExclusiveAmount>
  <TaxInclusiveAmount>119.00</TaxInclusiveAmount><PayableAmount>119.00</PayableAmount>
</LegalMonetaryTotal>
<InvoiceLine><ID>1</ID><InvoicedQuantity unitCode="H87">{quantity}</InvoicedQuantity>
  <LineExtensionAmount>{line_amount}</LineExtensionAmount>
  <Item><Name>Rivet</Name><ClassifiedTaxCategory><ID>S</ID><Percent>19</Percent></ClassifiedTaxCategory></Item>
  <Price><PriceAmount>{price}</PriceAmount>{base}</Price>
</InvoiceLine></Invoice>"""


def build_cii(invoice_id, *, price="5.00", base_quantity=None, quantity="20", line_amount="100.00"):
    """Return the invoice of `build_ubl` in the CII syntax."""
    base = f'<BasisQuantity unitCode="H87">{base_quantity}</BasisQuantity>' if base_quantity else ""
    return f"""<CrossIndustryInvoice xmlns="urn:un:unece:uncefact:data:standard:CrossIndustryInvoice:100">
<ExchangedDocument><ID>{invoice_id}</ID><TypeCode>380</TypeCode>
  <IssueDateTime><DateTimeString format="102">20260302</DateTimeString></IssueDateTime>
</ExchangedDocument>
<SupplyChainTradeTransaction><IncludedSupplyChainTradeLineItem>
  <AssociatedDocumentLineDocument><LineID>1</LineID></AssociatedDocumentLineDocument>
  <SpecifiedTradeProduct><Name>Rivet</Name></SpecifiedTradeProduct>
  <SpecifiedLineTradeAgreement>
    <NetPriceProductTradePrice><ChargeAmount>{price}</ChargeAmount>{base}</NetPriceProductTradePrice>
  </SpecifiedLineTradeAgreement>
  <SpecifiedLineTradeDelivery><BilledQuantity unitCode="H87">{quantity}</BilledQuantity></SpecifiedLineTradeDelivery>
  <SpecifiedLineTradeSettlement>
    <ApplicableTradeTax><RateApplicablePercent>19</RateApplicablePercent></ApplicableTradeTax>
    <SpecifiedTradeSettlementLineMonetarySummation>
      <LineTotalAmount>{line_amount}</LineTotalAmount>
    </SpecifiedTradeSettlementLineMonetarySummation>
  </SpecifiedLineTradeSettlement>
</IncludedSupplyChainTradeLineItem>
<ApplicableHeaderTradeAgreement>
  <SellerTradeParty><Name>Alder Tools GmbH</Name>
    <SpecifiedTaxRegistration><ID schemeID="VA">DE111111117</ID></SpecifiedTaxRegistration>
  </SellerTradeParty>
  <BuyerTradeParty><Name>{OWNER}</Name></BuyerTradeParty>
</ApplicableHeaderTradeAgreement>
<ApplicableHeaderTradeSettlement><InvoiceCurrencyCode>EUR</InvoiceCurrencyCode>
  <ApplicableTradeTax><CalculatedAmount>19.00</CalculatedAmount><BasisAmount>100.00</BasisAmount>
    <RateApplicablePercent>19</RateApplicablePercent>
  </ApplicableTradeTax>
  <SpecifiedTradeSettlementHeaderMonetarySummation>
    <LineTotalAmount>100.00</LineTotalAmount><TaxBasisTotalAmount>100.00</TaxBasisTotalAmount>
    <TaxTotalAmount currencyID="EUR">19.00</TaxTotalAmount><GrandTotalAmount>119.00</GrandTotalAmount>
    <DuePayableAmount>119.00</DuePayableAmount>
  </SpecifiedTradeSettlementHeaderMonetarySummation>
</ApplicableHeaderTradeSettlement></SupplyChainTradeTransaction></CrossIndustryInvoice>"""
