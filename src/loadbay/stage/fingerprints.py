"""A batch's keys in a form that a database can search without our help, also for how a key ends.

A key's fingerprint is its text in lower case, without punctuation and spaces. A key of several columns has a further
one for each part. A large batch's fingerprints lie in buckets by their last letter, and a search reads only one.
"""

import re
from collections import defaultdict
from typing import Any

import polars as pl

from loadbay.core.tuning import tuning

FORM = 1  # for the column `hashing`, which the migration to format 2 fills through `key_fingerprints`
ALL_BUCKETS = -1
_BUCKETS = 16
_PUNCTUATION = r"[[:punct:]\s\p{Pd}−]"


def bare(texts: pl.Series) -> pl.Series:
    return texts.str.to_lowercase().str.replace_all(_PUNCTUATION, "")


def ends_like(key: pl.Expr, texts: pl.Series) -> pl.Expr:
    """Tells whether a key, or one of its parts, ends like one of these texts, whatever its case and punctuation."""
    ends = (f"{_PUNCTUATION}*".join(map(re.escape, text[-200:])) for text in bare(texts) if text)
    return key.str.to_lowercase().str.contains(rf"(?:{'|'.join(ends) or '^'}){_PUNCTUATION}*(?:\||$)")


def _bucket(text: str) -> int:
    return ord(text[-1:] or "\0") % _BUCKETS


def key_fingerprints(keys: pl.Series) -> list[dict[str, Any]]:
    """Gives the rows that a batch with these keys has in the table of fingerprints."""
    keys = keys.drop_nulls()
    texts, buckets = bare(keys), defaultdict[int, list[str]](list)
    if len(composite := keys.filter(keys.str.contains("|", literal=True))):
        texts = pl.concat([texts, bare(composite.str.replace(r"\|[^|]*$", "").str.split("|").explode().unique())])
    if len(texts) <= tuning.max_unbucketed_fingerprints:
        buckets[ALL_BUCKETS] = texts.to_list()
    else:
        text = pl.col("text")
        for end, joined in texts.to_frame("text").group_by(end=text.str.tail(1)).agg(text.str.join("\n")).rows():
            buckets[_bucket(end)].append(joined)
    return [{"bucket": n, "hashing": FORM, "content": "\n".join([*own, ""]).encode()} for n, own in buckets.items()]


def fingerprints_of(texts: pl.Series) -> list[tuple[int, bytes]]:
    """Gives, for each text, the bucket to search and the bytes to search it for.

    The bytes are there if a key, or a part of one, ends like the text.
    """
    return [(_bucket(text), f"{text}\n".encode()) for text in bare(texts)]
