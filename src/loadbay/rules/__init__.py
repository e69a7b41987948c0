"""Records to entities and problems. Pure Polars, no I/O."""

from loadbay.rules.engine import Rules
from loadbay.rules.judging import Origin
from loadbay.rules.trailer import Totals

__all__ = ["Origin", "Rules", "Totals"]
