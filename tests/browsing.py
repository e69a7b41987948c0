"""The portal in Chromium, as a clerk uses it."""

import re
import socket
import threading
from contextlib import contextmanager

import uvicorn
from playwright.sync_api import expect
from servers.process import wait_for

from loadbay.portal import make_app

PASSWORD = "correct horse"
expect.set_options(timeout=15_000)


@contextmanager
def serving(project):
    """Serves in this process, which is far quicker than starting another."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(make_app(project), log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            wait_for(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def start(bay, page, *options):
    """Runs `loadbay serve`, and follows the link that makes the first admin."""
    server = bay.spawn("serve", "--port", 0, *options)
    link = wait_for(lambda: re.search(r"(http://\S+)/setup\S+\n", server.said()))
    page.goto(link[0].strip())
    log_in(page)
    server.url = link[1]
    return server


def log_in(page, name="kim"):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()


def press(page, name):
    page.wait_for_load_state()  # a test is quicker than the page's scripts
    page.get_by_role("button", name=name, exact=True).first.click()


def shown(page):
    return page.locator("dialog[open] output")


def confirm(page, preview, verb):
    expect(shown(page)).to_contain_text(preview)
    with page.expect_navigation():
        page.locator("dialog[open]").get_by_role("button", name=verb, exact=True).click()


def line(page, id):
    return page.locator(f'tr[data-row="{id}"]')


def cell(page, label):
    return page.get_by_label(label, exact=True)


def type_in(page, label, text):
    page.wait_for_load_state()
    cell(page, label).fill(text)
    page.keyboard.press("Enter")
