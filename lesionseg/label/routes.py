"""MONAI Label's HTTP interface. Its own routes serve where they are sound; ours come first and check what is sent."""

from __future__ import annotations

import json
import logging
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, Form, HTTPException, Request, UploadFile
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse
from monailabel.endpoints import activelearning, batch_infer, datastore, infer, info, logs, ohif, session, train

from lesionseg.label import parameters
from lesionseg.label.app import LesionApp
from lesionseg.label.case_files import suffix_of
from monai_ext.errors import InputError, explain

log = logging.getLogger(__name__)
Params = dict[str, Any] | None


def make_api(app: LesionApp) -> FastAPI:
    """Left out are the pages that run other hosts' scripts, the PACS proxy, and the routes that replace weights."""
    api = FastAPI(title="lesionseg", docs_url=None, redoc_url=None, dependencies=[Depends(app.datastore().refresh)])
    api.include_router(_inference(app))
    api.include_router(_cases(app))
    api.include_router(_training(app))
    for stock in (info, datastore, session, train, batch_infer, logs, ohif):
        api.include_router(stock.router)
    for kind in (InputError, OSError, json.JSONDecodeError):
        api.add_exception_handler(kind, _refusal)
    return api


def _inference(app: LesionApp) -> APIRouter:
    router = APIRouter()

    @router.post("/infer/{model}")
    def outline(
        after: BackgroundTasks,
        model: str,
        image: str = "",
        session_id: str = "",
        params: Annotated[str, Form()] = "{}",
        file: UploadFile | None = None,
        label: UploadFile | None = None,
        output: Literal["image", "json", "all"] = "all",
    ) -> Any:
        _check_model(app, model)
        if label is not None:
            raise InputError(parameters.NO_PROMPTS)
        if not isinstance(given := json.loads(params or "{}"), dict):
            raise InputError("params must be a JSON object")
        request = parameters.for_inference(app, given)
        with TemporaryDirectory() as folder:
            source = _session_image(app, session_id) if session_id else _saved(app, file, folder) if file else image
            if isinstance(source, Path) and request.get("save_label"):
                raise InputError("save_label needs a case of the studies; upload the image first")
            try:
                result = app.infer(request | {"image": source})
            except InputError as error:
                raise InputError(str(error).replace(f"{folder}/", "")) from None
        return infer.send_response(app.datastore(), result, output, after)

    @router.post("/batch/infer/{model}")
    def outline_all(
        model: str,
        images: Literal["all", "labeled", "unlabeled"] = "all",
        params: Params = None,
        run_sync: bool = False,
    ) -> Any:
        _check_model(app, model)
        return batch_infer.run(model, images, parameters.for_batch(app, params or {}), run_sync)

    return router


def _cases(app: LesionApp) -> APIRouter:
    router = APIRouter()

    @router.get("/")
    def front_page() -> PlainTextResponse:
        return PlainTextResponse("lesionseg: connect 3D Slicer or CVAT here")

    @router.post("/activelearning/{strategy}")
    def next_sample(strategy: str, params: Params = None) -> Any:
        if strategy not in app.strategies:
            raise HTTPException(404, f"no strategy {strategy!r}; choose from {', '.join(app.strategies)}")
        if sample := activelearning.sample(strategy, parameters.for_next_sample(app, params or {})):
            # Slicer opens `path` if it can, and else downloads the image and saves it as `name`.
            path = _for_viewer(app, sample["id"])
            sample |= {"path": str(path), "name": path.name}
        return sample

    @router.get("/datastore/image")
    def download_image(image: str) -> FileResponse:
        return FileResponse(path := _for_viewer(app, image), filename=path.name)

    return router


def _training(app: LesionApp) -> APIRouter:
    router = APIRouter()

    @router.post("/train/")
    def train_all(params: Params = None, run_sync: bool = False) -> Any:
        given = dict(params or {})
        if isinstance(given.get(app.model), dict):  # OHIF sends the parameters under each model's name.
            given |= given.pop(app.model)
        return train.run(parameters.for_training(app, given), run_sync)

    @router.post("/train/{model}")
    def train_one(model: str, params: Params = None, run_sync: bool = False, enqueue: bool = False) -> Any:
        _check_model(app, model)
        return train.run_model(model, parameters.for_training(app, params or {}), run_sync, enqueue)

    return router


def _check_model(app: LesionApp, model: str) -> None:
    if model != app.model:
        raise HTTPException(404, f"no model {model!r}; this server has {app.model!r}")


def _for_viewer(app: LesionApp, case: str) -> Path:
    """A file that we cannot read is handed over as it is, so that the next request can move on to another."""
    try:
        return app.for_viewer(case)
    except InputError:
        return app.datastore().path(case)


def _session_image(app: LesionApp, session_id: str) -> Path:
    if (found := app.sessions().get_session(session_id)) is None:
        raise HTTPException(404, f"no session {session_id!r}; open the image again")
    return Path(found.image)


def _saved(app: LesionApp, upload: UploadFile, folder: str) -> Path:
    if not (suffix := suffix_of(upload.filename or "", app.files.label_suffixes)):
        raise InputError(f"{upload.filename}: must be one of {', '.join(app.files.label_suffixes)}")
    with (path := Path(folder, f"upload{suffix}")).open("wb") as file:
        shutil.copyfileobj(upload.file, file)
    return path


def _refusal(request: Request, error: Exception) -> JSONResponse:
    """Slicer shows the reason only among a failure's details, so the server's terminal gets it too."""
    line = f"params is not JSON ({error})" if isinstance(error, json.JSONDecodeError) else explain(error) or str(error)
    log.warning("refused: %s", line)
    return JSONResponse({"detail": line}, 500 if isinstance(error, OSError) else 400)
