"""`lesionseg label`: MONAI Label's own server, behind a guard."""

from __future__ import annotations

import ipaddress
import json
import logging
import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from monailabel.app import app
from monailabel.config import settings
from monailabel.interfaces.utils.app import app_instance

from lesionseg.bundles import SHIPPED, find_bundle
from lesionseg.label.rounds import Rounds
from monai_ext.errors import InputError
from monai_ext.files import write_text
from monai_ext.io.images import is_image
from monai_ext.io.volumes import is_volume

log = logging.getLogger(__name__)
_MAIN = '''"""Written by `lesionseg label` at each start."""

import lesionseg.label.app
from monailabel.interfaces.app import MONAILabelApp


class App(lesionseg.label.app.LesionApp, MONAILabelApp):
    pass
'''


def serve(studies: Path, bundle: str | None, host: str, port: int, device: str, origins: Sequence[str]) -> None:
    """Run until interrupted. `origins` are the web pages, besides the server's own, that may use it."""
    studies = studies.expanduser().resolve()
    base = _choose_bundle(studies, bundle)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}:{port} ({error}); choose another --port or --host") from None
    folder = Rounds(studies, base).folder / "app"
    write_text(folder / "main.py", _MAIN)
    (folder / "logs").mkdir(exist_ok=True)
    logging.getLogger().addHandler(logging.FileHandler(folder / "logs" / "app.log", "w"))
    logging.getLogger("task_train").setLevel(logging.INFO)
    logging.getLogger("timeloop").disabled = True
    _configure(
        APP_DIR=str(folder),
        STUDIES=str(studies),
        APP_CONF={"bundle": str(base), "device": device},
        SESSION_PATH=str(folder / "sessions"),
        AUTO_UPDATE_SCORING=False,
        TRACKING_ENABLED=False,
    )
    app_instance().presegment.load()  # Weights that do not fit stop us here.
    address, port = listener.getsockname()[:2]
    loopback = ipaddress.ip_address(address).is_loopback
    app.middleware("http")(_guard(loopback, [origin.rstrip("/") for origin in origins]))
    if not loopback:
        log.warning("there is no login: anyone who can reach %s can read and change the studies", host)
    log.info("serving %s at http://%s:%d; stop with Ctrl-C", base.name, f"[{host}]" if ":" in host else host, port)
    try:
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
    finally:
        _stop_background_work()


def _choose_bundle(studies: Path, bundle: str | None) -> Path:
    if not studies.is_dir():
        raise InputError(f"{studies}: no such folder")
    if bundle is not None:
        return find_bundle(bundle)
    kinds = [kind for kind, test in (("scan", is_volume), ("frame", is_image)) if any(map(test, studies.iterdir()))]
    if len(kinds) != 1:
        found = "both volumes and images" if kinds else "no NIfTI, NRRD, MHA or image files at its top level"
        raise InputError(f"{studies}: holds {found}; give a folder of one kind, or choose with --bundle")
    return find_bundle(SHIPPED[kinds[0]])


def _configure(**values: Any) -> None:
    """In this process, and through the environment in the ones that it starts for training."""
    os.environ.setdefault("PYTHONPATH", "")  # MONAI Label reads it without asking whether it is set.
    for name, value in values.items():
        setattr(settings, f"MONAI_LABEL_{name}", value)
        os.environ[f"MONAI_LABEL_{name}"] = value if isinstance(value, str) else json.dumps(value)


def _guard(loopback: bool, origins: Sequence[str]) -> Callable[..., Awaitable[Response]]:
    """MONAI Label lets every web page in. A browser says which page is asking, and under which name for us."""

    async def guard(request: Request, forward: Callable[[Request], Awaitable[Response]]) -> Response:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # A page can point a name of its own at 127.0.0.1, and would then count as our origin.
        if loopback and not _is_loopback(urlsplit(f"//{host}").hostname or ""):
            return PlainTextResponse("reach this server as localhost or 127.0.0.1", 403)
        foreign = origin not in (None, f"http://{host}") or request.headers.get("sec-fetch-site", "").endswith("-site")
        if foreign and origin not in origins:
            return PlainTextResponse("another site's page may not use this server; see --allow-origin", 403)
        # The stock front pages run scripts from other hosts, and the proxy is for a PACS, which we do not have.
        if request.url.path in ("/", "/docs") or request.url.path.startswith("/proxy"):
            return PlainTextResponse(
                "lesionseg: connect 3D Slicer or CVAT here", 200 if request.url.path == "/" else 404
            )
        response = await forward(request)
        response.headers["Content-Security-Policy"] = "default-src 'self'; frame-ancestors 'none'"
        return response

    return guard


def _is_loopback(name: str) -> bool:
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _stop_background_work() -> None:
    from monailabel.utils.async_tasks.utils import stop_background_task

    for method in ("train", "batch_infer"):
        stop_background_task(method)
