"""The portal and the API. Pages only read; every change goes through the API, from a page's script or a program."""

from loadbay.portal.server import make_app, serve

__all__ = ["make_app", "serve"]
