"""Posts each row of a file with 16 plain threads. It records nothing: threads.py FILE PORT"""

import csv
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path


def post(rows):
    connection = HTTPConnection("127.0.0.1", int(sys.argv[2]))
    for row in rows:
        connection.request("POST", "/rows", json.dumps(row).encode(), {"Idempotency-Key": row["id"]})
        connection.getresponse().read()


rows = list(csv.DictReader(Path(sys.argv[1]).read_text().splitlines()))
with ThreadPoolExecutor(16) as pool:
    list(pool.map(post, (rows[first::16] for first in range(16))))
