"""The documented use of a cluster: jobs, buckets, `serve deploy` and `ray-micro serve`."""

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import boto3
import httpx
import pytest
import yaml

from ray_micro import load_model, read_expression, storage
from ray_micro.errors import InputError
from tests.cluster import harness
from tests.cluster.harness import RAY_MICRO, ROOT, assert_same_calls, run_command, wait_until

pytestmark = pytest.mark.slow

RUN_URI = "s3://lab/run"
INSTALLATION_PROBE = """
import importlib.metadata, importlib.util, json, sys
print(json.dumps({
    "python": sys.executable,
    "has_package": importlib.util.find_spec("ray_micro") is not None,
    "has_metadata": any(importlib.metadata.distributions(name="ray-micro")),
}))
"""


@pytest.fixture(scope="module")
def aws_env(env):
    """The variables that point every S3 client at a mock server on loopback, with one bucket."""
    port = harness.find_free_port()
    url = f"http://127.0.0.1:{port}"
    variables = {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    command = [sys.executable, "-m", "moto.server", "-H127.0.0.1", f"-p{port}"]
    with harness.start_process(command, env), pytest.MonkeyPatch.context() as monkeypatch:
        wait_until(lambda: httpx.put(f"{url}/lab", timeout=60).is_success)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield variables


@dataclass(frozen=True)
class TrainingJob:
    """What was observed on the head that ran a job."""

    installation: dict
    worker_command: str
    uploaded_names: set[str]
    runtime_env: dict


@pytest.fixture(scope="module")
def training_job(env, aws_env, study):
    """Train from Parquet in the bucket to `RUN_URI`, on a head that has only the dependencies."""
    run_command([*RAY_MICRO, "convert", study.matrix, "s3://lab/study.parquet"], env | aws_env)
    storage.write_file("s3://lab/samples.tsv", study.table.read_bytes(), overwrite=False)
    inputs = ["s3://lab/study.parquet", "--samples", "s3://lab/samples.tsv"]
    with harness.create_private_environment() as private_env:
        head_env = harness.create_dependency_environment(private_env | aws_env)
        home = Path(head_env["HOME"])
        probe = run_command(["python", "-c", INSTALLATION_PROBE], head_env, cwd=home)
        with harness.start_head(head_env, "--num-cpus=2") as head:
            head.submit_job("train", *inputs, "--folds", 3, "--out", RUN_URI)
            worker_option = "--python_worker_command="
            (raylet,) = harness.find_processes(head.process, worker_option)
            (argument,) = (word for word in raylet.cmdline() if word.startswith(worker_option))
            resources = home / "ray/session_latest/runtime_resources"
            return TrainingJob(
                installation=json.loads(probe.stdout),
                worker_command=argument.removeprefix(worker_option),
                uploaded_names={path.name for path in resources.glob("*_files/*/*")},
                runtime_env=head.get_json("/api/jobs/")[0]["runtime_env"],
            )


@pytest.fixture(scope="module")
def head(env, aws_env):
    """A head with the package installed, which `serve deploy` requires."""
    with harness.start_head(env | aws_env, "--num-cpus=2", serving=True) as head:
        yield head


class Service:
    """deploy/serve.yaml on a free port."""

    def __init__(self, head, directory):
        self.head = head
        self.config_path = directory / "serve.yaml"
        self.port = harness.find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def deploy_model(self, model, revision, expected_status="RUNNING"):
        config = yaml.safe_load((ROOT / "deploy/serve.yaml").read_text())
        config["http_options"]["port"] = self.port
        arguments = config["applications"][0]["args"]
        arguments |= {"model": str(model), "revision": revision, "max_replicas": 2}
        self.config_path.write_text(yaml.safe_dump(config))
        command = ["serve", "deploy", "--address", self.head.dashboard, self.config_path]
        run_command(command, self.head.env)
        wait_until(lambda: self.get_application()["status"] in ("RUNNING", "DEPLOY_FAILED"))
        application = self.get_application()
        assert application["status"] == expected_status, application["message"]

    def get_application(self):
        return self.head.get_json("/api/serve/applications/")["applications"]["ray-micro"]

    def get_replica_pids(self):
        replicas = self.get_application()["deployments"]["Classifier"]["replicas"]
        return {replica["pid"] for replica in replicas if replica["state"] == "RUNNING"}

    def post_prediction_request(self, request):
        return httpx.post(f"{self.url}/predict", json=request, timeout=60)


@pytest.fixture(scope="module")
def service(training_job, head, tmp_path_factory):
    service = Service(head, tmp_path_factory.mktemp("service"))
    service.deploy_model(RUN_URI, "1")
    wait_until(lambda: httpx.get(f"{service.url}/healthz").is_success)
    return service


def test_bucket_enforces_overwrite_policy(aws_env):
    storage.OutputDirectory("s3://lab/rules", "train").write_files({"a": b"old", "x/b": b"old"})
    storage.write_file("s3://lab/rules/user.gz", b"user", overwrite=False)
    with pytest.raises(InputError, match="already contains"):
        storage.OutputDirectory("s3://lab/rules/", "train").check_writable()
    with pytest.raises(InputError, match="Cannot write s3://absent/run"):
        storage.OutputDirectory("s3://absent/run", "train").check_writable()
    with pytest.raises(InputError, match="contains the results of train"):
        storage.OutputDirectory("s3://lab/rules", "compare", overwrite=True).check_writable()
    with pytest.raises(InputError, match="among the results of train"):
        storage.check_output_file("s3://lab/rules/x/b", overwrite=True)
    for input_uri in ("s3://lab/rules/user%2Egz?region=us-east-1", "s3://lab/rules/"):
        with pytest.raises(InputError, match="is an input"):
            storage.check_output_file("s3://lab/rules/user.gz", overwrite=True, inputs=[input_uri])
    storage.OutputDirectory("s3://lab/rules", "train", overwrite=True).write_files({"a": b"new"})
    s3 = boto3.client("s3", endpoint_url=aws_env["AWS_ENDPOINT_URL"])
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket="lab", Prefix="rules/")["Contents"]]
    objects = {key: s3.get_object(Bucket="lab", Key=key)["Body"].read() for key in keys}
    s3.close()
    objects.pop("rules/", None)
    assert objects.pop(f"rules/{storage.MANIFEST_NAME}") == b"# written by train\na"
    assert objects == {"rules/a": b"new", "rules/user.gz": b"user"}


def test_object_above_single_copy_limit_is_written_intact(aws_env, monkeypatch):
    monkeypatch.setattr("ray_micro.storage.stores._MAX_SINGLE_COPY_BYTES", 1 << 20)
    content = bytes(range(256)) * 50_000
    storage.write_file("s3://lab/large/x", content, overwrite=False)
    assert storage.read_bytes("s3://lab/large/x", limit=1 << 24) == content


def test_sample_directory_is_read_from_bucket(aws_env):
    for name in "ab":
        storage.write_file(f"s3://lab/counts/{name}.txt", b"TP53\t1\nMYC\t2\n", overwrite=False)
    assert read_expression("s3://lab/counts?region=us-east-1").samples == ["a", "b"]


def test_job_trains_on_head_without_package_or_metadata(training_job):
    installation = training_job.installation
    assert not installation["has_package"]
    assert not installation["has_metadata"]
    assert training_job.worker_command.startswith(installation["python"])
    metrics = json.loads(storage.read_bytes(f"{RUN_URI}/metrics.json", limit=1 << 24))
    assert metrics["engine"] == "ray"
    assert {len(record["sha256"]) for record in metrics["inputs"]} == {64}
    assert metrics["balanced_accuracy"] > 0.8


def test_job_uploads_only_package_source(training_job):
    assert training_job.uploaded_names <= {"ray_micro"}
    assert training_job.runtime_env.keys() & {"py_modules", "working_dir"} == {"py_modules"}


def test_output_in_job_working_directory_is_rejected(head, study, tmp_path):
    (tmp_path / "empty.py").touch()
    arguments = study.build_train_arguments("out")
    log = head.submit_job(*arguments, options=["--working-dir", tmp_path], status=1)
    assert "temporary working directory" in log


def test_served_probabilities_match_predict_command(service, study):
    response = service.post_prediction_request(study.build_request())
    assert_same_calls(response, study.run_predict_command(RUN_URI, service.head.env))


def test_serve_command_preserves_other_applications(service, study):
    env = service.head.env
    original_pids = service.get_replica_pids()
    command = [*RAY_MICRO, "serve", RUN_URI, "--port"]
    assert "another --route" in run_command([*command, service.port], env, status=2).stderr
    other_port_process = run_command([*command, harness.find_free_port()], env, status=2)
    assert f"--port {service.port}" in other_port_process.stderr
    with harness.start_server(RUN_URI, env, "--route", "second", port=service.port) as server:
        assert httpx.get(f"{service.url}/second/model").json()["revision"] == ""
        server.terminate()
        assert server.wait(harness.TIMEOUT_SECONDS) == 0
    assert list(service.head.get_json("/api/serve/applications/")["applications"]) == ["ray-micro"]
    assert service.get_replica_pids() == original_pids
    assert service.post_prediction_request(study.build_request(slice(1))).is_success


def test_service_survives_update_replica_kill_and_failed_deployment(service, study, tmp_path):
    new_run = tmp_path / "new"
    truncated_model = tmp_path / "truncated"
    options = ["--method", "ttest+ridge", "--engine", "local"]
    run_command([*RAY_MICRO, *study.build_train_arguments(new_run, *options)])
    truncated_model.write_bytes((new_run / "model.raymicro").read_bytes()[:500])
    request = study.build_request(slice(1))
    expected = load_model(new_run).classify(request["values"], genes=study.genes).to_records()[0]
    client_count = 2

    def is_from_new_model(response):
        probabilities = json.loads(response.body)["predictions"][0]["probabilities"]
        return probabilities == pytest.approx(expected["probabilities"], abs=1e-9)

    def get_processes_by_pid():
        processes = harness.list_session_processes(service.head.process)
        return {process.pid: process for process in processes}

    url = f"{service.url}/predict"
    body = json.dumps(request).encode()
    with harness.generate_load(url, body, clients=client_count) as responses:
        wait_until(lambda: responses)
        old_pids = service.get_replica_pids()
        service.deploy_model(new_run, "2")
        wait_until(lambda: old_pids.isdisjoint(get_processes_by_pid()))
        replica = get_processes_by_pid()[min(service.get_replica_pids())]

        shutil.rmtree(new_run)  # A restarted replica must not need the file.
        kill_index = len(responses)
        replica.kill()
        wait_until(lambda: len(service.get_replica_pids() - {replica.pid}) == 2)
        recovery_index = len(responses)

        service.deploy_model(truncated_model, "3", expected_status="DEPLOY_FAILED")
        failure_index = len(responses)
        wait_until(lambda: len(responses) > failure_index + 50)

    outside_outage = responses[:kill_index] + responses[recovery_index:]
    assert not [response for response in outside_outage if response.status != 200]
    assert not is_from_new_model(responses[0])
    successes = [response for response in responses[kill_index:] if response.status == 200]
    assert all(map(is_from_new_model, successes))
    # Only the requests in flight may be lost.
    assert sum(response.status != 200 for response in responses) <= client_count
