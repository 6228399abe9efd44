"""The HTTP routes, as a FastAPI application that does not depend on Ray."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jinja2
import msgspec
from fastapi import FastAPI, HTTPException, Request, Response, status
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse
from starlette.requests import ClientDisconnect

from ray_micro import __version__
from ray_micro.errors import InputError
from ray_micro.genes.mismatch import GENE_MAP_ADVICE
from ray_micro.model.model import Model
from ray_micro.readers.base.options import ValueScale
from ray_micro.serve import schemas
from ray_micro.serve.admission import AdmissionController
from ray_micro.serve.batching import RequestResult, predict_batch
from ray_micro.serve.formatting import format_message
from ray_micro.serve.monitoring import METRICS_MEDIA_TYPE, PredictionCounter, format_metrics
from ray_micro.serve.request_parsing import (
    RequestMatrix,
    RequestParser,
    RequestTooLargeError,
    convert_scale,
)
from ray_micro.serve.responses import build_prediction_response, describe_served_model
from ray_micro.serve.schemas import ARROW_MEDIA_TYPE, MULTIPART_MEDIA_TYPE
from ray_micro.serve.settings import Settings
from ray_micro.serve.uploads import read_upload, select_directory_files

type BatchedPredictor = Callable[[RequestMatrix], Awaitable[RequestResult | InputError]]

# All but the first are what curl and browsers send by default.
_JSON_MEDIA_TYPES = ("application/json", "application/x-www-form-urlencoded", "text/plain", "")
# Up to these sizes, parsing and prediction take a few milliseconds and run on the event loop.
_MAX_INLINE_BODY_BYTES = 1 << 20
_MAX_INLINE_VALUES = 1 << 17
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
)


def create_app(
    model: Model,
    settings: Settings,
    token_hash: bytes | None,
    predict_batched: BatchedPredictor,
    counter: PredictionCounter,
) -> FastAPI:
    """Return the application that serves `model`. Small requests go to `predict_batched`."""
    # FastAPI's docs pages load third-party scripts, which could read the data and the token.
    app = FastAPI(title="ray-micro", version=__version__, docs_url=None, redoc_url=None)
    admission = AdmissionController(settings, token_hash)
    parser = RequestParser(model.genes, settings.max_samples)
    model_identity = {"name": settings.display_name, "fingerprint": model.fingerprint}
    # One worker keeps large requests off the event loop, and bounds their peak memory.
    background_executor = ThreadPoolExecutor(1)
    security: dict[str, Any] = {"security": [{"bearer": []}]} if token_hash else {}

    def run_in_background[T](function: Callable[[], T]) -> Awaitable[T]:
        return asyncio.wrap_future(background_executor.submit(function))

    async def parse_body(content_type: str, body: bytes, scale: ValueScale) -> RequestMatrix:
        media_type = content_type.partition(";")[0].strip().lower()
        if media_type == MULTIPART_MEDIA_TYPE:
            read_files = partial(read_upload, content_type, model, settings, body, scale)
            return await run_in_background(read_files)
        if media_type != ARROW_MEDIA_TYPE and media_type not in _JSON_MEDIA_TYPES:
            raise HTTPException(
                status.HTTP_415_UNSUPPORTED_MEDIA_TYPE,
                f"Send application/json, {ARROW_MEDIA_TYPE}, or a file as {MULTIPART_MEDIA_TYPE}.",
            )
        parse = parser.parse_arrow if media_type == ARROW_MEDIA_TYPE else parser.parse_json

        def read_matrix() -> RequestMatrix:
            return convert_scale(parse(body), scale, model)

        if len(body) <= _MAX_INLINE_BODY_BYTES:
            return read_matrix()
        return await run_in_background(read_matrix)

    @app.post(
        "/predict",
        response_model=schemas.build_response_schema(model.task),
        responses=schemas.PREDICT_ERROR_RESPONSES,
        openapi_extra={
            "requestBody": schemas.PREDICT_REQUEST_BODY,
            "parameters": schemas.PREDICT_PARAMETERS,
            **security,
        },
    )
    async def predict(request: Request) -> Response:
        """Predict each sample. Its result does not depend on the other samples."""
        async with admission.admit_request(request) as body:
            scale = _parse_scale(request.query_params.get("scale", "auto"))
            matrix = await parse_body(request.headers.get("content-type", ""), body, scale)
            explain = request.query_params.get("explain", "").lower() in ("true", "1")
            if len(matrix.samples) * len(model.genes) <= _MAX_INLINE_VALUES and not explain:
                result = await predict_batched(matrix)
            else:
                predict_unbatched = partial(predict_batch, model, [matrix], explain=explain)
                (result,) = await run_in_background(predict_unbatched)
        if isinstance(result, InputError):
            return await handle_input_error(request, result)
        counter.count_records(result.records)
        content = build_prediction_response(model, matrix, result) | {"model": model_identity}
        return Response(msgspec.json.encode(content), media_type="application/json")

    @app.post("/select-files", include_in_schema=False)
    async def select_files(request: Request) -> dict[str, list[str]]:
        async with admission.admit_request(request) as body:
            return await run_in_background(partial(select_directory_files, body))

    @app.get("/model", name="model", openapi_extra=security)
    async def describe_model(request: Request) -> dict[str, Any]:
        """Return the model's genes, output columns and cross-validation metrics."""
        admission.authorize_request(request)
        return describe_served_model(model) | model_identity | {"revision": settings.revision}

    @app.get("/metrics", name="metrics", response_class=PlainTextResponse, openapi_extra=security)
    async def get_metrics(request: Request) -> Response:
        """Return the number of predictions by class and status, in Prometheus's text format."""
        admission.authorize_request(request)
        text = format_metrics(await counter.get_totals(), model_identity["name"], model.fingerprint)
        return Response(text, media_type=METRICS_MEDIA_TYPE)

    @app.get("/healthz", name="health")
    async def get_health() -> dict[str, str]:
        """Return 200 while a replica is serving. No token is required."""
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def get_prediction_page() -> Response:
        return _render_page(
            "classification.html" if model.classes else "scalar.html",
            task_name=model.task.name,
            requires_token=token_hash is not None,
            max_body_mb=settings.max_body_mb,
            gene_map_advice=GENE_MAP_ADVICE,
        )

    @app.get("", include_in_schema=False)
    async def redirect_to_page(request: Request) -> Response:
        # The default redirect is absolute, and behind a TLS proxy it would lead to plain HTTP.
        return RedirectResponse(f"./{request.url.path.rpartition('/')[2]}/")

    @app.get("/docs", include_in_schema=False)
    async def get_docs_page() -> Response:
        return _render_page("docs.html", spec=app.openapi())

    @app.exception_handler(InputError)
    async def handle_input_error(_: Request, error: InputError) -> Response:
        status_code = status.HTTP_422_UNPROCESSABLE_CONTENT
        if isinstance(error, RequestTooLargeError):
            status_code = status.HTTP_413_CONTENT_TOO_LARGE
        return JSONResponse({"detail": format_message(error.message)}, status_code)

    app.add_exception_handler(
        ClientDisconnect, lambda *_: Response(status_code=status.HTTP_400_BAD_REQUEST)
    )
    bearer_scheme = {"type": "http", "scheme": "bearer"}
    app.openapi()["components"]["securitySchemes"] = {"bearer": bearer_scheme}
    return app


def _parse_scale(text: str) -> ValueScale:
    for scale in schemas.SCALES:
        if scale == text.lower():
            return scale
    raise InputError("scale must be auto, ct or expression.", code="invalid_scale")


def _render_page(template_name: str, **context: object) -> Response:
    """Render `template_name`, with a Content-Security-Policy that allows no other origin."""
    nonce = secrets.token_urlsafe()
    policy = (
        f"default-src 'none'; connect-src 'self'; script-src 'nonce-{nonce}'; "
        f"style-src 'nonce-{nonce}'; img-src data:; frame-ancestors 'none'"
    )
    html = _TEMPLATES.get_template(template_name).render(context, nonce=nonce)
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})
