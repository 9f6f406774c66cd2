"""Decides whether a message may go to a server: only if it reads, as a loader does."""

from __future__ import annotations

import re
from dataclasses import dataclass

from . import holding

_REQUEST = re.compile(rb"([A-Z]{3,7}) (\S+) HTTP/1")
_READING = (b"GET", b"HEAD", b"OPTIONS")
_STORING = (b"PUT", b"PATCH", b"DELETE")
_NAMES_A_FILE = re.compile(rb"[^?]*/[^/?]+\.[A-Za-z]\w*")
# Downloaders follow redirects to signed addresses, and must never put a stand-in into a cache.
_DOWNLOADERS = ("/torch/hub.py", "/torchvision/datasets/", "/huggingface_hub/", "/fsspec/")
# A later request of a line that reads may be this many times as long as its longest so far.
_LONGER_REQUEST = 2


@dataclass
class Traffic:
    """What some of the script's lines sent and received before training began."""

    sent_bytes: int = 0
    received_bytes: int = 0
    longest_bytes: int = 0


@dataclass
class Exchange:
    """A request and its answer."""

    is_http: bool
    # The request's name in the results, if it is held back.
    held: str | None = None
    # The totals to which the exchange adds, if it comes before training.
    traffic: Traffic | None = None
    is_answered: bool = False


_traffic: dict[tuple[object, ...], Traffic] = {}


def of(start: bytes, size: int, latest: Exchange | None) -> Exchange:
    """The exchange of a message of `size` bytes that begins with `start`, and follows `latest`."""
    request = _REQUEST.match(start)
    if request is None and latest is not None and latest.is_http and not latest.is_answered:
        return latest
    if holding.is_loading():
        return Exchange(request is not None)
    return _other(size) if request is None else _http(*request.groups())


def is_storing(start: bytes) -> bool:
    """Whether `start` begins an HTTP request that is held back for its method."""
    request = _REQUEST.match(start)
    may_store = request is not None and request[1] not in _READING
    return may_store and of(start, 0, None).held is not None


def _http(method: bytes, target: bytes) -> Exchange:
    held, is_on = Exchange(True, f"an HTTP {method.decode()}"), holding.is_on()
    if method == b"CONNECT":
        # A proxy opens a tunnel, whose requests are judged by themselves.
        return Exchange(True)
    if method not in _READING:
        # Set-up may log in with a POST, or list files.
        may_publish = method in _STORING or holding.state.has_optimizer
        return held if is_on or (may_publish and not holding.IS_ALLOWED) else Exchange(True)
    # A GET can report too, as `/log?loss=0.3` does.
    folder = re.match(rb"(\w+://[^/]*)?/?[^/?\d]*", target)
    reader = (*holding.own_lines()[:1], folder and folder[0])
    if not is_on:
        _traffic[reader] = Traffic()
    is_download = _NAMES_A_FILE.fullmatch(target) or holding.is_called_from(*_DOWNLOADERS)
    return Exchange(True) if reader in _traffic or is_download else held


def _other(size: int) -> Exchange:
    """Lines that got more than they sent for the first batch are the script's own loader."""
    lines = tuple(holding.own_lines()[:2])
    if not holding.is_on():
        traffic = _traffic.setdefault(lines, Traffic())
        traffic.sent_bytes += size
        traffic.longest_bytes = max(traffic.longest_bytes, size)
        return Exchange(False, traffic=traffic)
    known = _traffic.get(lines, Traffic())
    is_short = size <= _LONGER_REQUEST * known.longest_bytes
    reads = is_short and known.received_bytes > known.sent_bytes
    return Exchange(False, None if reads else "a message to a server")
