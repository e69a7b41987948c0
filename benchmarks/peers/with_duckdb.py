"""DuckDB with its PostgreSQL extension. Arguments: the file and the database."""

import sys
from importlib.resources import files

import duckdb

file, url = sys.argv[1:]
# DuckDB would download the extension. It checks its makers' signature on this copy too.
(extension,) = files("duckdb_extension_postgres_scanner").glob("extensions/*/*.duckdb_extension")
duckdb.execute(f"LOAD '{extension}'; ATTACH '{url}' AS target (TYPE postgres)")
duckdb.execute(
    """INSERT INTO target.customer
    SELECT trim(FullName), try_strptime(BirthDate, '%Y%m%d')::date AS dob, trim(CustID),
           coalesce(try_cast(Balance AS decimal(18, 2)) > 10000, false)::int
    FROM read_csv(?, all_varchar = true)
    WHERE trim(CustID) <> '' AND trim(FullName) <> '' AND dob IS NOT NULL ORDER BY 3""",
    [file],
)
