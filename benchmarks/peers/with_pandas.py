"""pandas with `to_sql`, inserting by COPY. Arguments: the file and the database."""

import csv
import io
import sys

import pandas as pd

file, url = sys.argv[1:]


def by_copy(table, connection, names, rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    with connection.connection.cursor().copy(f"COPY {table.name} ({', '.join(names)}) FROM STDIN CSV") as copy:
        copy.write(text.getvalue())


raw = pd.read_csv(file, dtype={"CustID": str, "FullName": str, "BirthDate": str})
rows = {
    "customer_name": raw["FullName"].str.strip(),
    "dob": pd.to_datetime(raw["BirthDate"], format="%Y%m%d", errors="coerce").dt.date,
    "customer_id": raw["CustID"].str.strip(),
    "is_vip": (raw["Balance"] > 10_000).astype(int),
}
pd.DataFrame(rows).dropna().to_sql(
    "customer", url.replace("postgresql:", "postgresql+psycopg:"), if_exists="append", index=False, method=by_copy
)
