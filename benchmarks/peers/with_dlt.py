"""dlt with Arrow and `merge`, loading by COPY. Arguments: the file, the database, a scratch folder."""

import os
import sys

import dlt
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
file, url, scratch = sys.argv[1:]


@dlt.resource(primary_key="customer_id", write_disposition="merge")
def customer():
    types = dict.fromkeys(["CustID", "FullName", "BirthDate"], pa.string())
    raw = csv.read_csv(file, convert_options=csv.ConvertOptions(column_types=types))
    rows = {
        "customer_name": pc.utf8_trim_whitespace(raw["FullName"]),
        "dob": pc.strptime(raw["BirthDate"], "%Y%m%d", "s", error_is_null=True).cast(pa.date32()),
        "customer_id": pc.utf8_trim_whitespace(raw["CustID"]),
        "is_vip": pc.greater(raw["Balance"], 10_000).cast(pa.int32()),
    }
    yield pa.table(rows).filter(
        (pc.field("customer_name") != "") & (pc.field("customer_id") != "") & pc.field("dob").is_valid()
    )


pipeline = dlt.pipeline(
    "bench", pipelines_dir=scratch, destination=dlt.destinations.postgres(url), dataset_name="public"
)
pipeline.run(customer, loader_file_format="csv")
