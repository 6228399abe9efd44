"""``ray-micro serve`` on embedded Ray, over real HTTP."""

import asyncio
import gzip
import json
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from openapi_spec_validator import validate

from ray_micro.serve.launch import describe_startup_failure
from ray_micro.serve.schemas import ARROW_MEDIA_TYPE, build_response_schema
from ray_micro.tasks.classification import ClassificationTask
from tests.browsers import launch_chromium
from tests.cluster import harness
from tests.cluster.harness import RAY_MICRO, assert_same_calls, wait_until
from tests.serve.harness import (
    build_haproxy_command,
    list_texts,
    parse_prediction_counts,
    serialize_arrow_stream,
    start_tls_proxy,
    submit_form,
)

TOKEN = "a-secret-for-tests"
AUTH_HEADERS = {"Authorization": f"Bearer {TOKEN}"}
ARROW_HEADERS = {"Content-Type": ARROW_MEDIA_TYPE}
RAW_REQUEST_START = (
    f"POST /predict HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
)
LIMITS = {"max_body_mb": 4, "max_samples": 50, "max_requests": 8, "timeout_s": 6, "max_replicas": 2}
PredictResponse = build_response_schema(ClassificationTask(["A", "B"]))


@pytest.fixture(scope="module")
def server(model_directory, env):
    options = [f"--set={name}={value}" for name, value in LIMITS.items()]
    server_env = env | {"RAY_MICRO_TOKEN": TOKEN}
    with harness.start_server(model_directory, server_env, *options) as process:
        yield process


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, headers=AUTH_HEADERS, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def expected_rows(study, model_directory):
    """The table that ``ray-micro predict`` prints for the study."""
    return study.run_predict_command(model_directory)


@pytest.fixture(scope="module")
def workbook(study):
    """A workbook whose second sheet, with other samples, is not read."""
    path = study.matrix.with_name("two sheets.xlsx")
    table = pd.DataFrame(study.values.T, pd.Index(study.genes, name="gene"), study.samples)
    with pd.ExcelWriter(path) as writer:
        table[["S1", "S2"]].to_excel(writer, sheet_name="first")
        table[["S3"]].to_excel(writer, sheet_name="<b>second")
    return path


def open_connection(server):
    return socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=60)


def measure_memory(server):
    """Return the resident set size in bytes of each replica and proxy, by process id."""
    rss_by_pid = {}
    for name in "ServeReplica", "haproxy":
        for process in harness.find_processes(server, name):
            with suppress(psutil.Error):
                rss_by_pid[process.pid] = process.memory_info().rss
    return rss_by_pid


def test_response_notes_report_skipped_sheet(client, study, workbook):
    assert client.post("/predict", json=study.build_request(slice(1))).json()["notes"] == []
    response = client.post("/predict", files={"file": (workbook.name, workbook.read_bytes())})
    assert "<b>second" in " ".join(PredictResponse.model_validate(response.json()).notes)


def test_every_body_format_matches_cli_predictions(client, study, expected_rows):
    assert_same_calls(client.post("/predict", json=study.build_request()), expected_rows)
    reversed_genes_body = {
        "genes": study.genes[::-1],
        "samples": ["S1"],
        "values": [list(study.values[1, ::-1])],
    }
    assert_same_calls(client.post("/predict", json=reversed_genes_body), expected_rows[1:2])
    files = {"file": ("new.tsv.gz", gzip.compress(study.matrix.read_bytes(), 1))}
    assert_same_calls(client.post("/predict", files=files), expected_rows)
    table = pa.table({"gene": study.genes} | dict(zip(study.samples, study.values, strict=True)))
    body = serialize_arrow_stream(table, rows_per_batch=None)
    assert_same_calls(client.post("/predict", content=body, headers=ARROW_HEADERS), expected_rows)


def test_concurrent_requests_get_independent_results(server, study, expected_rows):
    bodies = [study.build_request(slice(i, i + 1)) for i in range(6)]
    bodies += [{"genes": ["other"], "values": [[1]]}, {"genes": study.genes, "values": [[1]]}]

    async def post_concurrently():
        async with httpx.AsyncClient(headers=AUTH_HEADERS, timeout=60) as client:
            requests = [client.post(f"{server.url}/predict", json=body) for body in bodies]
            return await asyncio.gather(*requests)

    *valid_responses, unknown_gene_response, short_row_response = asyncio.run(post_concurrently())
    for response, expected_row in zip(valid_responses, expected_rows, strict=False):
        assert_same_calls(response, [expected_row])
    (prediction,) = PredictResponse.model_validate(unknown_gene_response.json()).predictions
    assert prediction.status == "refused"
    assert short_row_response.status_code == 422


def test_model_route_returns_classes_columns_and_primary_estimate(client, study):
    description = client.get("/model").json()
    assert description["classes"] == sorted(set(study.labels))
    assert description["output_columns"] == [f"p_{name}" for name in description["classes"]]
    assert description["estimate"] == {
        "name": "balanced_accuracy",
        "value": description["cross_validation"]["balanced_accuracy"],
        "interval": description["cross_validation"]["balanced_accuracy_interval"],
        "baseline": pytest.approx(1 / 3),
        "population": "pooled",
        "population_label": "with all samples pooled",
        "prediction_interval": None,
    }


def test_openapi_document_is_valid_and_matches_responses(client, study):
    spec = client.get("/openapi.json").json()
    validate(spec)
    assert set(spec["paths"]) == {"/predict", "/model", "/metrics", "/healthz"}
    response = client.post("/predict?explain=true", json=study.build_request(slice(1)))
    (record,) = response.json()["predictions"]
    assert set(spec["components"]["schemas"]["Prediction"]["properties"]) == set(record)
    assert set(spec["components"]["schemas"]["PredictResponse"]["properties"]) == set(
        response.json()
    )
    docs_page = client.get("/docs").text
    for name in "POST /predict", "GET /metrics", "explain", "scale", *response.json(), *record:
        assert f"<code>{name}</code>" in docs_page


def test_metrics_count_samples_by_class_and_status(client, study, expected_rows):
    expected = Counter(parse_prediction_counts(client.get("/metrics")))
    client.post("/predict", json=study.build_request())
    client.post("/predict", json={"genes": ["other"], "samples": ["patient"], "values": [[1]]})
    expected.update(
        [("", "refused"), *((row["predicted"], row["status"]) for row in expected_rows)]
    )
    response = client.get("/metrics")
    assert parse_prediction_counts(response) == expected
    assert not [sample for sample in ("patient", *study.samples) if sample in response.text]


@pytest.mark.parametrize(
    "headers", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": TOKEN}]
)
def test_token_is_required_except_for_health_check(server, headers):
    assert httpx.post(f"{server.url}/predict", json={}, headers=headers).status_code == 401
    assert httpx.get(f"{server.url}/model", headers=headers).status_code == 401
    assert httpx.get(f"{server.url}/metrics", headers=headers).status_code == 401
    assert httpx.post(f"{server.url}/select-files", json=["a"], headers=headers).status_code == 401
    assert httpx.get(f"{server.url}/healthz", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("request_options", "status_code", "cause"),
    [
        ({"content": b"1234.5"}, 422, "Expected object"),
        ({"json": {"genes": ["a"], "values": [["1234.5"]]}}, 422, "values[0]"),
        ({"json": {"genes": ["a"], "values": [[1234.5]] * 51}}, 413, "limit is 50"),
        ({"content": b" " * (5 << 20)}, 413, "4 MB"),
        ({"content": iter([b" " * (1 << 20)] * 5)}, 413, "4 MB"),
        ({"content": b"1234.5", "headers": {"Content-Type": "image/png"}}, 415, "application/json"),
        ({"content": b"1234.5", "headers": ARROW_HEADERS}, 422, "Arrow"),
        (
            {"files": {"f": ("x.tsv", b"gene\ta\nG1\t1\nG2\t1234.5x\nG3\t2\n")}},
            422,
            "x.tsv, line 3",
        ),
    ],
)
def test_error_response_has_cause_and_no_values(client, request_options, status_code, cause):
    response = client.post("/predict", **request_options)
    assert response.status_code == status_code
    assert cause in response.json()["detail"]
    assert "1234" not in response.text


def test_stalled_upload_times_out(server):
    with open_connection(server) as connection:
        connection.sendall(f"{RAW_REQUEST_START}Content-Length: 9\r\n\r\n{{".encode())
        assert connection.recv(12) == b"HTTP/1.1 408"


@pytest.mark.parametrize(
    "partial_request",
    ["Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n", f"Content-Length: {4 << 20}\r\n\r\n{{"],
    ids=["chunked", "content-length"],
)
def test_stalled_uploads_reserve_only_received_bytes(server, client, study, partial_request):
    body = json.dumps(study.build_request(slice(1))).encode()
    with ExitStack() as stack:
        for _ in range(4):
            connection = stack.enter_context(open_connection(server))
            connection.sendall(f"{RAW_REQUEST_START}{partial_request}".encode())
        for content in [body] * 9 + [iter([body[:99], body[99:]])]:
            assert client.post("/predict", content=content).status_code == 200


@pytest.mark.slow
def test_sustained_overload_is_rejected_quickly_with_bounded_memory(
    server, client, study, expected_rows
):
    body = json.dumps(study.build_request(slice(8))).encode()
    url = f"{server.url}/predict"
    headers = harness.JSON_HEADERS | AUTH_HEADERS

    def count_predictions():
        # A new connection for each scrape, so that the replicas take turns.
        response = httpx.get(f"{server.url}/metrics", headers=AUTH_HEADERS, timeout=60)
        return sum(parse_prediction_counts(response).values())

    initial_count = count_predictions()
    with harness.generate_load(url, body, clients=64, headers=headers) as responses:
        time.sleep(30)
        midpoint_rss = measure_memory(server)
        time.sleep(30)
        final_rss = measure_memory(server)
        assert len(harness.find_processes(server, "ServeReplica")) == LIMITS["max_replicas"]
    latencies_by_status = {}
    for status_code, latency, _ in responses:
        latencies_by_status.setdefault(status_code, []).append(latency)
    assert set(latencies_by_status) == {200, 503}
    assert statistics.median(latencies_by_status[503]) < statistics.median(latencies_by_status[200])
    rss_growth = [final_rss[pid] - midpoint_rss[pid] for pid in midpoint_rss if pid in final_rss]
    assert rss_growth
    assert max(rss_growth) < 40 << 20
    expected_count = initial_count + 8 * len(latencies_by_status[200])
    wait_until(lambda: count_predictions() == expected_count, 60)
    assert [count_predictions() for _ in range(6)] == [expected_count] * 6
    assert_same_calls(client.post("/predict", json=study.build_request()), expected_rows)


def test_server_binds_only_loopback_and_logs_no_values(server, study, env):
    local_addresses = {
        connection.laddr.ip.removeprefix("::ffff:")
        for process in harness.list_session_processes(server)
        for connection in process.net_connections()
    }
    assert local_addresses <= {"127.0.0.1", "::1"}
    log_paths = [path for path in Path(env["HOME"]).glob("rm*/**/logs/**/*") if path.is_file()]
    assert log_paths
    for secret in (f"{study.values[1, 0]}, {study.values[1, 1]}", "1234.5x", TOKEN):
        assert not [path for path in log_paths if secret.encode() in path.read_bytes()]


def test_invalid_startup_arguments_exit_with_status_2(server, model_directory, env, tmp_path):
    (tmp_path / "broken").write_bytes((model_directory / "model.raymicro").read_bytes()[:500])
    for arguments, cause in (
        ([model_directory, "--host", "0.0.0.0"], "RAY_MICRO_TOKEN"),
        ([model_directory, "--port", httpx.URL(server.url).port], "already in use"),
        ([model_directory, "--set", "max_sample=1"], "max_sample"),
        ([tmp_path / "broken"], "broken"),
    ):
        assert cause in harness.run_command([*RAY_MICRO, "serve", *arguments], env, status=2).stderr


def test_proxy_bind_failure_names_address_and_cause(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        command = build_haproxy_command(tmp_path, port, port)
        output = subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
    error = describe_startup_failure(RuntimeError(f"HAProxy crashed during startup: {output}"))
    assert str(error).startswith(f"Cannot listen on 127.0.0.1:{port}: Address already in use.")
    assert "memory" not in str(describe_startup_failure(RuntimeError("The model is corrupt.")))
    assert "memory" in str(describe_startup_failure(TimeoutError("Proxies are not available.")))


def test_sigkill_leaves_no_processes_or_temporary_files(server, env):
    server.send_signal(signal.SIGKILL)
    wait_until(lambda: not harness.list_session_processes(server), 60)
    assert not list(Path(env["HOME"]).glob("rm*"))


@pytest.mark.slow
class TestServerWithoutToken:
    """One server, under a route prefix. The last test stops it."""

    @pytest.fixture(scope="class")
    @staticmethod
    def server(model_directory, env):
        """Where there is HAProxy, its startup is delayed, which the server must tolerate."""
        port = harness.find_free_port()
        command = [*RAY_MICRO, "serve", model_directory, "--port", port, "--route", "lab"]
        with harness.start_process(command, env) as process:
            if sys.platform == "linux":
                (proxy,) = wait_until(
                    lambda: harness.find_processes(process, "HAProxyManager"), poll_seconds=0.01
                )
                proxy.suspend()
                time.sleep(17)  # By default, Serve kills it after three health checks of 5 s.
                proxy.resume()
            harness.wait_for_output(process, "Serving")
            process.url = f"http://127.0.0.1:{port}/lab"
            yield process

    def test_other_hosts_and_cross_site_requests_are_rejected(self, server):
        url = f"{server.url}/model"
        assert httpx.get(url).status_code == 200
        assert httpx.get(url, headers={"Host": "rebound.example"}).status_code == 403
        assert httpx.get(url, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403

    def test_page_works_behind_tls_proxy(
        self, server, study, expected_rows, firefox_page, tmp_path
    ):
        with start_tls_proxy(tmp_path, server.url) as origin, launch_chromium() as chromium:
            url = f"{origin}/lab"
            headers = {"Host": "rebound.example"}
            assert httpx.get(f"{url}/model", headers=headers, verify=False).status_code == 403
            for page in chromium.new_page(ignore_https_errors=True), firefox_page:
                page.goto(url)
                assert page.evaluate("() => location.href") == f"{url}/"
                assert submit_form(page, study.matrix) == ""
                calls = list_texts(page, "tbody td:nth-child(2) b")
                assert calls == [row["predicted"] for row in expected_rows]
                assert page.evaluate("() => fetch('docs').then(response => response.ok)")

                page.goto("about:blank")
                page.set_content(f'<form method="post" action="{url}/predict"></form>')
                page.evaluate("() => document.forms[0].submit()")
                page.wait_for_url(f"{url}/predict")
                assert "accepts only requests to localhost" in page.inner_text("body")

    def test_sigterm_exits_cleanly(self, server):
        server.terminate()
        assert server.wait(60) == 0
        assert len(server.output().splitlines()) == 1
        wait_until(lambda: not harness.list_session_processes(server), 60)
