"""Keeps several requests in flight. Their answers are recorded in order, and each makes room for a new request."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import takewhile

from loadbay.core.send import Receipt, Shipment
from loadbay.delivering.answers import Ended
from loadbay.targets import Target

FollowUp = Callable[[Ended, Receipt, int], list[Shipment]]


def keep_in_flight(
    shipments: list[Shipment], write: Callable[[Shipment], Ended], follow_up: FollowUp, target: Target
) -> list[tuple[Shipment, Future[Ended]]]:
    """Writes shipments side by side, until none is left or one fails.

    Once all have ended, it returns the first that failed and those after it, whose answers are not yet recorded.
    `follow_up` records answers and gives the next shipments. It takes the answers that have come, the last send so far,
    and how many shipments there is room for.
    """
    flying = deque[tuple[Shipment, Future[Ended]]]()
    with ThreadPoolExecutor(target.requests_at_once) as pool:
        while shipments or flying:
            flying += [(shipment, pool.submit(write, shipment)) for shipment in shipments]
            if flying[0][1].exception():
                break
            last, has_failed = flying[-1][0].receipts[0], any(each.done() and each.exception() for _, each in flying)
            ended = list(takewhile(lambda each: each[1].done() and not each[1].exception(), flying))
            for _ in ended:
                flying.popleft()
            room = 0 if has_failed else target.requests_at_once - len(flying)
            shipments = follow_up([answer for _, written in ended for answer in written.result()], last, room)
    return list(flying)
