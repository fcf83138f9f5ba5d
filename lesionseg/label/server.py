"""`lesionseg label`: the server's start and end."""

from __future__ import annotations

import json
import logging
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from fastapi.middleware.cors import CORSMiddleware
from monailabel.config import settings
from monailabel.interfaces.utils.app import apps
from monailabel.utils.async_tasks.utils import stop_background_task

from lesionseg.bundles import SHIPPED, find_bundle
from lesionseg.label.access import guard, is_loopback
from lesionseg.label.app import FILES, MAIN, LesionApp
from lesionseg.label.case_files import suffix_of
from lesionseg.label.round_folders import find_folder
from lesionseg.label.rounds import Rounds
from lesionseg.label.routes import make_api
from monai_ext.errors import InputError
from monai_ext.files import write_text
from monai_ext.store import check_writable, staged, sweep

log = logging.getLogger(__name__)


def serve(
    studies: Path, bundle: str | None, host: str, port: int, device: str, origins: Sequence[str], anyone: bool = False
) -> None:
    """Run until interrupted.

    Args:
        bundle: a name or a folder; by default the shipped bundle that fits the studies.
        origins: the web pages, besides the server's own, that may use it.
        anyone: let in the machine's other users. On an address that is not loopback, everyone is let in.
    """
    studies = studies.expanduser().resolve()
    base = _choose_bundle(studies, bundle)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}:{port} ({error}); choose another --port or --host") from None
    with listener, opened(studies, base, device) as app:
        server = make_server(app, listener, origins, anyone)
        number, port = int(app.rounds.state()["round"]), listener.getsockname()[1]
        served = f"round {number} of {base.name}" if number else base.name
        log.info("serving %s at http://%s:%d; stop with Ctrl-C", served, f"[{host}]" if ":" in host else host, port)
        server.run([listener])


def make_server(app: LesionApp, listener: socket.socket, origins: Sequence[str], anyone: bool) -> uvicorn.Server:
    address, origins = listener.getsockname()[0], [origin.rstrip("/") for origin in origins]
    loopback = is_loopback(address)
    if anyone or not loopback:
        log.warning("there is no login: anyone who can reach %s can read and change the studies", address)
    api = make_api(app)
    api.add_middleware(
        CORSMiddleware, allow_origins=origins, allow_credentials=True, allow_methods=["*"], allow_headers=["*"]
    )
    api.middleware("http")(guard(loopback, anyone or not loopback, origins))
    # Uvicorn would otherwise take a local client's word, in X-Forwarded-For, for which socket it is calling from.
    return uvicorn.Server(uvicorn.Config(api, log_level="warning", proxy_headers=False))


@contextmanager
def opened(studies: Path, base: Path, device: str = "auto") -> Iterator[LesionApp]:
    """The app that MONAI Label's routes find. Its uploads, masks and log lie in a private folder that goes with it."""
    check_writable(studies)
    rounds = Rounds(find_folder(studies, base, device), base, device)
    task = rounds.model().task  # Weights that do not fit stop us here.
    conf = {
        "bundle": str(base),
        "rounds": str(rounds.folder),
        "device": device,
        "kind": task.kind,
        "lesion": task.lesion,
    }
    sweep(studies / "lesionseg")
    shutil.rmtree(rounds.folder / "app", ignore_errors=True)  # Up to release 0.3, uploads and the log stayed there.
    with staged(studies / "lesionseg" / "server", private=True) as scratch, ExitStack() as undo:
        write_text(scratch / "main.py", MAIN)
        undo.enter_context(_logging_to(scratch / "logs" / "app.log"))
        # MONAI Label writes uploads to the temporary folder, where every user could read them, and leaves some there.
        undo.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
        tempfile.tempdir = str(scratch)
        _configure(
            APP_DIR=str(scratch),
            STUDIES=str(studies),
            APP_CONF=conf,
            SESSION_PATH=str(scratch / "sessions"),
            AUTO_UPDATE_SCORING=False,
            TRACKING_ENABLED=False,
        )
        apps[key := f"{scratch}{studies}"] = LesionApp(str(scratch), str(studies), conf, rounds)
        undo.callback(apps.pop, key)
        for method in ("train", "batch_infer"):
            undo.callback(stop_background_task, method)
        yield apps[key]


def _choose_bundle(studies: Path, bundle: str | None) -> Path:
    if not studies.is_dir():
        raise InputError(f"{studies}: no such folder")
    if bundle is not None:
        return find_bundle(bundle)
    names = [path.name for path in studies.glob("[!.]*")]
    kinds = [kind for kind, files in FILES.items() if any(suffix_of(name, files.image_suffixes) for name in names)]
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


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    """The file that `/logs` shows. What the tasks' processes print goes there, and to the terminal."""
    path.parent.mkdir()
    for name in ("task_train", "task_batch_infer"):
        logging.getLogger(name).setLevel(logging.INFO)
    logging.getLogger().addHandler(handler := logging.FileHandler(path, encoding="utf-8"))
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.close()
