"""The OpenAPI description of ``POST /predict``. It is public, so it names no class or gene."""

from typing import Any

from pydantic import BaseModel, Field, create_model

from ray_micro.model.predictions import Status
from ray_micro.readers.base.options import ValueScale
from ray_micro.tasks.base import Task

ARROW_MEDIA_TYPE = "application/vnd.apache.arrow.stream"
MULTIPART_MEDIA_TYPE = "multipart/form-data"


class PredictRequest(BaseModel, extra="forbid"):
    """An expression matrix of new samples."""

    genes: list[str] = Field(description="Gene ids, in any order.")
    samples: list[str] | None = Field(None, description="Sample ids. By default 1, 2, 3...")
    values: list[list[float | None]] = Field(
        description="One list per sample. null is a missing value."
    )


_BINARY_SCHEMA = {"type": "string", "format": "binary"}
PREDICT_REQUEST_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": PredictRequest.model_json_schema()},
        ARROW_MEDIA_TYPE: {
            "schema": _BINARY_SCHEMA
            | {"description": "One string column of ids, and numeric columns."}
        },
        MULTIPART_MEDIA_TYPE: {
            "schema": {
                "type": "object",
                "properties": {"file": {"type": "array", "items": _BINARY_SCHEMA}},
            }
        },
    },
}
SCALES: tuple[ValueScale, ...] = ("auto", "ct", "expression")
PREDICT_PARAMETERS = [
    {
        "name": "explain",
        "in": "query",
        "description": "Add why to each prediction.",
        "schema": {"type": "boolean", "default": False},
    },
    {
        "name": "scale",
        "in": "query",
        "description": "ct: the values are qPCR Ct values. expression: they are not. By default, "
        "qPCR exports are recognized, and so are Ct values if the model was trained on them.",
        "schema": {"type": "string", "enum": list(SCALES), "default": "auto"},
    },
]
PREDICT_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    401: {"description": "The token is missing or invalid."},
    403: {"description": "No token is set, and the request is from another host or site."},
    408: {"description": "The request timed out."},
    413: {"description": "The body exceeds the limit on bytes or samples."},
    415: {"description": "Unsupported content type."},
    422: {"description": "Invalid input. detail gives the location and the cause."},
    503: {"description": "The server is overloaded. Retry in a second."},
}


def build_response_schema(task: Task) -> type[BaseModel]:
    """Return the response schema, whose prediction records have the output fields of `task`."""
    output_fields: dict[str, Any] = {
        name: (field_type, Field(description=description))
        for name, (field_type, description) in task.output_fields.items()
    }
    prediction_schema: Any = create_model(
        "Prediction",
        __doc__="One sample's prediction.",
        sample=str,
        **output_fields,
        status=Status,
        reason=(str, Field(description="Why the status is not ok, and which genes were missing.")),
        why=(
            dict[str, Any] | None,
            Field(None, description="With explain: the genes that contribute most."),
        ),
    )
    return create_model(
        "PredictResponse",
        __doc__="The predictions, in the order of the samples.",
        predictions=(
            list[prediction_schema],
            Field(description="One for each sample that was read."),
        ),
        excluded=(
            list[dict[str, str]],
            Field(description="The sample and reason of each sample of a file that was not read."),
        ),
        estimate_applies=(
            bool,
            Field(
                description="False if the samples are unlike those that the model was tested on."
            ),
        ),
        notes=(list[str], Field(description="How a file was read, and what was excluded.")),
        notices=(
            list[str],
            Field(description="The notes that warn of unreliable or absent predictions."),
        ),
        model=(dict[str, str], Field(description="The name and fingerprint of the model.")),
    )
