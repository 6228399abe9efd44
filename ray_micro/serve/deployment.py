"""The Ray Serve application: autoscaled replicas that batch their requests."""

from fastapi import FastAPI
from ray import serve

from ray_micro.engine.ray_internals import get_serve_address
from ray_micro.errors import InputError
from ray_micro.model.serialization import deserialize_model, load_model, serialize_model
from ray_micro.serve.batching import RequestResult, predict_batch
from ray_micro.serve.monitoring import SharedPredictionCounter
from ray_micro.serve.request_parsing import RequestMatrix
from ray_micro.serve.routes import create_app
from ray_micro.serve.settings import Settings, check_bind_address, read_token_hash


class Classifier:
    """One replica. Ray Serve names the deployment after this class."""

    def __init__(self, model_bytes: bytes, settings: Settings, token_hash: bytes | None) -> None:
        address = get_serve_address()
        check_bind_address(address[0] if address else None, token_hash)
        self._model = deserialize_model(model_bytes, settings.model)
        self._settings = settings
        self._token_hash = token_hash
        context = serve.get_replica_context()
        key_prefix = f"{context.app_name}/{self._model.fingerprint}/"
        self._counter = SharedPredictionCounter(
            self._model, key_prefix, context.replica_id.unique_id
        )

    async def __del__(self) -> None:
        """Publish the last counts. Serve awaits this, even after the constructor has failed."""
        if hasattr(self, "_counter"):
            await self._counter.publish_counts()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(
            self._model, self._settings, self._token_hash, self._predict_batch, self._counter
        )

    # With a zero timeout, a batch is the requests that arrived while the previous batch ran.
    @serve.batch(max_batch_size=32, batch_wait_timeout_s=0)
    async def _predict_batch(
        self, requests: list[RequestMatrix]
    ) -> list[RequestResult | InputError]:
        return predict_batch(self._model, requests)


def build(settings: Settings) -> serve.Application:
    """Build the application, for ``serve run ray_micro.serve.deployment:build model=DIR``.

    `settings.model` is read once, here, and passed to the replicas. A corrupt file therefore fails
    before it replaces a running model, and replicas that start later serve the same model.
    """
    token_hash = read_token_hash()
    model_bytes = serialize_model(load_model(settings.model))
    deployment: serve.Deployment = serve.deployment(
        serve.ingress()(Classifier),
        autoscaling_config={
            "min_replicas": settings.min_replicas,
            "max_replicas": max(settings.min_replicas, settings.max_replicas),
            "target_ongoing_requests": 4,
            "look_back_period_s": 15,
            "upscale_delay_s": 5,
            "downscale_delay_s": 120,
        },
        # Half a core per replica lets new replicas start before the old ones stop.
        ray_actor_options={"num_cpus": 0.5},
        max_surge_percent=100,
        # Above `max_requests`, so that admission control rejects a request before Serve
        # buffers its body.
        max_ongoing_requests=2 * settings.max_requests,
        max_queued_requests=2 * settings.max_requests,
        max_constructor_retry_count=2,
        health_check_period_s=2,
        graceful_shutdown_wait_loop_s=0.5,
        graceful_shutdown_timeout_s=settings.timeout_s,
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(model_bytes, settings, token_hash)
