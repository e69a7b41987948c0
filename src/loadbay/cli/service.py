"""The commands that keep running."""

from typing import Annotated

import typer

from loadbay.cli.app import app, opened, stopping_cleanly
from loadbay.errors import import_extra


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    run: Annotated[bool, typer.Option("--run", help="Also import and deliver.")] = False,
) -> None:
    """Start the portal and the API."""
    from loadbay.portal import serve

    with opened() as project, stopping_cleanly(project):
        serve(project, host, port, run=run)


@app.command()
def worker(
    concurrency: Annotated[int, typer.Option(min=1, help="How many imports and deliveries run at once.")] = 2,
) -> None:
    """Import and deliver beside other workers. Needs a PostgreSQL stage."""
    with opened() as project, stopping_cleanly(project):
        import_extra("loadbay.runtime.worker", "worker").work(project.services.site, concurrency)


@app.command()
def mcp(
    show_rows: Annotated[bool, typer.Option("--show-rows", help="Also serve the contents of staged rows.")] = False,
) -> None:
    """Answer an assistant's questions over standard input and output. Read-only."""
    with opened() as project:
        import_extra("loadbay.mcp", "mcp").server(project, show_rows=show_rows).run()
