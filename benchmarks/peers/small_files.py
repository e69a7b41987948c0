"""One transaction and one rename for each file of a folder. It checks nothing: small_files.py FOLDER URL"""

import csv
import sys
from pathlib import Path

import psycopg

folder = Path(sys.argv[1])
(folder / "success").mkdir(exist_ok=True)
with psycopg.connect(sys.argv[2]) as connection:
    for path in sorted(folder.glob("in/*.csv")):
        with path.open() as file, connection.cursor().copy("COPY customer FROM STDIN") as copy:
            for id, name, born, balance in list(csv.reader(file))[1:]:
                copy.write_row((name, born, id, int(float(balance) > 10_000)))
        connection.commit()
        path.rename(folder / "success" / path.name)
