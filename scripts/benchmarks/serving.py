"""Throughput and latency on `leukemia` samples: ray_micro, default Ray Serve, and plain uvicorn.

Both baselines wrap a scikit-learn pipeline in FastAPI, in one process as is their default;
ray_micro has two replicas. Each request has one sample with its gene ids, and the client shares
the servers' cores.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import httpx
import joblib
import numpy as np
import pyarrow as pa
import yaml
from fastapi import FastAPI
from pydantic import BaseModel

from ray_micro import read_expression
from tests.cluster import harness

CLIENT_COUNT = 16
LOAD_SECONDS = 10
WARM_UP_SECONDS = 2
ARROW_HEADERS = {"Content-Type": "application/vnd.apache.arrow.stream"}
MODULE_PATH = "scripts.benchmarks.serving"  # As the baseline servers import it.


class PredictRequest(BaseModel):
    genes: list[str]
    samples: list[str]
    values: list[list[float]]


def create_baseline_api():
    pipeline = joblib.load(os.environ["PIPELINE_PATH"])
    api = FastAPI()

    @api.post("/predict")
    async def predict(request: PredictRequest):
        return {"probabilities": pipeline.predict_proba(np.array(request.values)).tolist()}

    return api


def build_baseline_application(_arguments):
    from ray import serve

    @serve.deployment
    @serve.ingress(create_baseline_api)
    class BaselineDeployment:
        pass

    return BaselineDeployment.bind()


def save_baseline_pipeline(data, path):
    from sklearn.feature_selection import SelectKBest
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    pipeline = make_pipeline(StandardScaler(), SelectKBest(k=100), LogisticRegression())
    joblib.dump(pipeline.fit(data.values, data.fields["label"]), path)


def encode_arrow_body(data):
    table = pa.table({"gene": data.genes, "new": data.values[0]})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def measure_throughput(title, port, body, headers=harness.JSON_HEADERS):
    """Print throughput and latency, and return requests per second with `CLIENT_COUNT` clients."""
    url = f"http://127.0.0.1:{port}/predict"
    harness.wait_until(
        lambda: httpx.post(url, content=body, headers=headers, timeout=60).is_success
    )
    line = f"{title:<24}"
    for client_count, seconds in ((1, LOAD_SECONDS / 2), (CLIENT_COUNT, LOAD_SECONDS)):
        with harness.generate_load(url, body, clients=client_count, headers=headers) as responses:
            time.sleep(WARM_UP_SECONDS)
            warm_up_count = len(responses)
            time.sleep(seconds)
            measured_responses = responses[warm_up_count:]
        statuses, latencies, _ = zip(*measured_responses, strict=True)
        assert set(statuses) == {200}
        throughput = len(measured_responses) / seconds
        p50, p99 = 1000 * np.percentile(latencies, [50, 99])
        line += (
            f" | {client_count:>2} clients {throughput:6.0f}/s, "
            f"p50 {p50:5.1f} ms, p99 {p99:5.1f} ms"
        )
    print(line, flush=True)
    return throughput


def deploy_config(head, config, directory):
    """Deploy the Serve `config` on `head`, wait until it is running, and return its port."""
    port = harness.find_free_port()
    config.setdefault("http_options", {}).update(host="127.0.0.1", port=port)
    config_path = directory / "serve.yaml"
    config_path.write_text(yaml.safe_dump(config))
    harness.run_command(["serve", "deploy", "--address", head.dashboard, config_path], head.env)

    def is_running():
        applications = head.get_json("/api/serve/applications/")["applications"]
        return [application["status"] for application in applications.values()] == ["RUNNING"]

    harness.wait_until(is_running)
    return port


def main():
    study_directory = Path(os.environ["RAY_MICRO_DATA"], "sets/leukemia").resolve()
    matrix_path = study_directory / "expression.tsv.gz"
    samples_path = study_directory / "samples.tsv"
    data = read_expression(matrix_path, samples=samples_path)
    request = {"genes": data.genes, "samples": ["new"], "values": data.values[:1].tolist()}
    body = json.dumps(request).encode()
    with (
        tempfile.TemporaryDirectory() as directory_name,
        harness.create_private_environment() as env,
    ):
        directory = Path(directory_name)
        model_directory = directory / "run"
        env |= {"PIPELINE_PATH": str(directory / "pipeline"), "PYTHONPATH": str(harness.ROOT)}
        save_baseline_pipeline(data, env["PIPELINE_PATH"])
        arguments = [matrix_path, "--samples", samples_path, "--folds", 3, "--engine", "local"]
        harness.run_command([*harness.RAY_MICRO, "train", *arguments, "--out", model_directory])

        config = yaml.safe_load((harness.ROOT / "deploy/serve.yaml").read_text())
        config["applications"][0]["args"] |= {"model": str(model_directory), "max_replicas": 2}
        with harness.start_head(env, serving=True) as head:
            port = deploy_config(head, config, directory)
            throughput = measure_throughput("deploy/serve.yaml", port, body)
            measure_throughput("the same, as Arrow", port, encode_arrow_body(data), ARROW_HEADERS)

        config = {"applications": [{"import_path": f"{MODULE_PATH}:build_baseline_application"}]}
        with harness.start_head(env) as head:
            port = deploy_config(head, config, directory)
            serve_throughput = measure_throughput("default Ray Serve", port, body)

        port = harness.find_free_port()
        arguments = ["--factory", f"{MODULE_PATH}:create_baseline_api", "--no-access-log"]
        command = [sys.executable, "-m", "uvicorn", *arguments, "--port", port]
        with harness.start_process(command, env):
            uvicorn_throughput = measure_throughput("plain uvicorn", port, body)
    print(
        f"Throughput: {throughput / serve_throughput:.1f}x default Ray Serve, "
        f"{throughput / uvicorn_throughput:.1f}x plain uvicorn"
    )
