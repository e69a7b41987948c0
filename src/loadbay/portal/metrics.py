"""Prometheus metrics. They are read from the stage, so they cover every process that works on it."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Gauge, generate_latest

from loadbay.portal.guard import UserProject
from loadbay.results import FileStatus, RowStatus

router = APIRouter(include_in_schema=False)


@router.get("/metrics")
def metrics(project: UserProject) -> Response:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"loadbay_{name}", meaning, ["feed", *labels], registry=registry)

    rows, files = gauge("rows", "Rows by status.", "status"), gauge("files", "Files by status.", "status")
    paused = gauge("paused", "1 while delivery is paused.")
    at_gate = gauge("files_at_gate", "Files that wait at the gate.")
    trouble = gauge("trouble", "1 while the settings, the source or the target are at fault.")
    last_file = gauge("last_file_timestamp_seconds", "When the last file arrived.")
    oldest_open = gauge("oldest_open_timestamp_seconds", "When the oldest file with open rows arrived.")
    for status in project.status():
        feed, activity = status.feed, project.activity(status.feed)
        for of_rows in RowStatus:
            rows.labels(feed, of_rows).set(status.rows.get(of_rows, 0))
        for of_files in FileStatus:
            files.labels(feed, of_files).set(status.files.get(of_files, 0))
        paused.labels(feed).set(status.paused)
        at_gate.labels(feed).set(status.at_gate)
        trouble.labels(feed).set(bool(status.trouble))
        if activity.last_file:
            last_file.labels(feed).set(activity.last_file.arrived_at.timestamp())
        if activity.oldest_open:
            oldest_open.labels(feed).set(activity.oldest_open.timestamp())
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
