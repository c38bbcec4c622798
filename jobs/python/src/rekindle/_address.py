"""Where the server is, and where things are on it."""

from __future__ import annotations

import ipaddress
import re
import ssl

import httpx

from ._errors import InvalidError, NotFoundError

DEFAULT_URL = "http://127.0.0.1:8420"

_NAME, _NAME_RULE = re.compile(r"[A-Za-z0-9_-]{1,64}"), "1 to 64 letters, digits, - and _"
_SECRET_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")


def parse_url(text: str) -> httpx.URL:
    problem = f"server address {text!r} is not an HTTP URL such as {DEFAULT_URL}"
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise ValueError(problem) from error
    if url.scheme not in ("http", "https") or not url.host or url.query:
        raise ValueError(problem)
    return url


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def trusting(ca_file: str | None) -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


def route(collection: str, id: str) -> str:
    """Return the path of a collection's member. An id with a slash or dots would reach another route."""
    if not _NAME.fullmatch(id):
        raise NotFoundError(f"{id!r} is not an id: ids are {_NAME_RULE}", 404, "id")
    return f"{collection}/{id}"


def named_route(collection: str, name: str, what: str) -> str:
    """Return the path of something that the caller names, for which a bad name is invalid and not absent."""
    if not _NAME.fullmatch(name):
        raise InvalidError(f"{name!r} cannot name {what}: names are {_NAME_RULE}", 422, "name")
    return f"{collection}/{name}"


def image_route(name: str) -> str:
    return named_route("/v1/images", name, "an image")


def schedule_route(name: str) -> str:
    return named_route("/v1/schedules", name, "a schedule")


def secret_route(name: str) -> str:
    """Return a secret's path. A bad name is not quoted, since it may be a value in the wrong place."""
    if not _SECRET_NAME.fullmatch(name):
        rule = "up to 128 letters, digits and _, with no digit first"
        raise InvalidError(f"name: a secret is named as its variable is: {rule}", 422, "name")
    return f"/v1/secrets/{name}"
