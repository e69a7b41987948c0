"""What `probe.py` and its child process send to each other."""

from dataclasses import dataclass
from enum import Enum, auto

from loadbay.rules import Origin


@dataclass(frozen=True)
class ProbeRequest:
    """Asks the child to read one file. The file's descriptor follows on the same connection."""

    origin: Origin
    is_adopted: bool
    is_returned: bool  # its name shows that it is an error file


class ProbeEvent(Enum):
    PROGRESS = auto()  # the first one means that the child has started to read the file
    FINISHED = auto()
