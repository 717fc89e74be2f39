"""What the black-box tests share: a server to start, a client for it, and patient waits."""

from .client import Api, Event, Reply, Sandbox
from .server import ROOT, Server, server_environment
from .waits import PATIENCE, PATIENT, wait_until, with_growing_timeout

__all__ = [
    "PATIENCE",
    "PATIENT",
    "ROOT",
    "Api",
    "Event",
    "Reply",
    "Sandbox",
    "Server",
    "server_environment",
    "wait_until",
    "with_growing_timeout",
]
