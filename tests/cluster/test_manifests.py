"""The deployment files, validated offline against their consumers' schemas."""

import os
import re
import shlex
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement

from ray_micro.serve.launch import THROUGHPUT_ENVIRONMENT
from ray_micro.serve.settings import Settings
from tests.cluster.harness import ROOT, run_command

KUBERAY_MANIFESTS = ["rayjob", "rayservice"]


def read_yaml(relative_path):
    return yaml.safe_load((ROOT / relative_path).read_text())


def test_cluster_yaml_matches_ray_schema(env):
    code = (
        "import yaml; from ray.autoscaler._private.util import prepare_config, validate_config;"
        "validate_config(prepare_config(yaml.safe_load(open('cluster.yaml'))))"
    )
    run_command([sys.executable, "-c", code], env)
    config = read_yaml("cluster.yaml")
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())


def test_cluster_yaml_nodes_match_ec2_schema():
    from botocore.session import Session
    from botocore.validate import validate_parameters

    shape = Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in read_yaml("cluster.yaml")["available_node_types"].values():
        validate_parameters(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, shape)
        assert node["node_config"]["InstanceType"] in shape.members["InstanceType"].enum


def test_head_role_can_pass_worker_role_and_ssh_is_restricted():
    nodes = read_yaml("cluster.yaml")["available_node_types"]
    resources = read_yaml("deploy/aws.yaml")["Resources"]
    for name, node in nodes.items():
        # If any of these is omitted, Ray uses its default role, security group or image.
        config = node["node_config"]
        profile = resources[f"{name.title()}Profile"]["Properties"]
        assert config["IamInstanceProfile"]["Name"] == profile["InstanceProfileName"]
        assert config["SecurityGroupIds"]
        assert "24.04" in config["ImageId"]
    statements = resources["HeadRole"]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]
    (pass_role,) = (statement for statement in statements if statement["Action"] == "iam:PassRole")
    assert pass_role["Resource"] == {"Fn::GetAtt": ["WorkerRole", "Arn"]}
    allowed_pattern = read_yaml("deploy/aws.yaml")["Parameters"]["SshFrom"]["AllowedPattern"]
    assert re.fullmatch(allowed_pattern, "203.0.113.7/32")
    assert not re.fullmatch(allowed_pattern, "0.0.0.0/0")


def test_aws_template_matches_cloudformation_schema():
    run_command([Path(sys.executable).with_name("cfn-lint"), "deploy/aws.yaml"])


@pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince20")  # From Ray.
def test_serve_configs_match_ray_schema():
    from ray.serve.schema import ServeDeploySchema

    embedded_config = yaml.safe_load(read_yaml("deploy/rayservice.yaml")["spec"]["serveConfigV2"])
    for config in (read_yaml("deploy/serve.yaml"), embedded_config):
        (application,) = ServeDeploySchema.model_validate(config).applications
        Settings.model_validate(application.args)


def test_rayjob_entrypoint_is_valid_command():
    arguments = shlex.split(read_yaml("deploy/rayjob.yaml")["spec"]["entrypoint"])
    assert (
        "/data/" in run_command([sys.executable, *arguments[1:-1], "/proc/data/"], status=2).stderr
    )


@pytest.mark.parametrize("name", KUBERAY_MANIFESTS)
def test_pod_templates_match_kubernetes_schema(name):
    import kubernetes_validate

    spec = read_yaml(f"deploy/{name}.yaml")["spec"]
    cluster = spec.get("rayClusterSpec") or spec["rayClusterConfig"]
    assert cluster["rayVersion"] == version("ray")
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}} | group["template"]
        kubernetes_validate.validate(pod, "1.35", strict=True)


def forbid_unknown_fields(schema):
    """Return a copy of `schema` that rejects unknown fields, which Kubernetes would drop."""
    if not isinstance(schema, dict):
        return schema
    strict_schema = {key: forbid_unknown_fields(value) for key, value in schema.items()}
    return (
        {"additionalProperties": False} | strict_schema if "properties" in schema else strict_schema
    )


@pytest.mark.parametrize("name", KUBERAY_MANIFESTS)
def test_manifests_match_kuberay_schema(name):
    crd_directory = os.environ.get("KUBERAY_CRDS")
    if not crd_directory:
        pytest.skip("set KUBERAY_CRDS to ray-operator/config/crd/bases in a KubeRay checkout")
    versions = yaml.safe_load(Path(crd_directory, f"ray.io_{name}s.yaml").read_text())["spec"][
        "versions"
    ]
    (schema,) = (entry["schema"]["openAPIV3Schema"] for entry in versions if entry["name"] == "v1")
    jsonschema.Draft4Validator(forbid_unknown_fields(schema)).validate(
        read_yaml(f"deploy/{name}.yaml")
    )


def test_versions_are_pinned_and_consistent():
    constraints = (ROOT / "deploy/constraints.txt").read_text()
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", constraints, re.MULTILINE))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"]):
        assert pins[requirement.name] in requirement.specifier
    docker = read_yaml("cluster.yaml")["docker"]
    assert f":{pins['ray']}-" in docker["image"]
    for name, value in THROUGHPUT_ENVIRONMENT.items():
        assert f"{name}={value}" in (ROOT / "deploy/Dockerfile").read_text()
        assert f"--env {name}={value}" in docker["run_options"]
