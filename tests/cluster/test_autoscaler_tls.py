"""KubeRay's autoscaler, against a local API server whose certificates have no key identifiers."""

import ipaddress
import os
import ssl
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.cluster.harness import ROOT

CLIENT_SCRIPT = """
from ray.autoscaler._private.kuberay import node_provider
node_provider.IN_CLUSTER_TOKEN_PATH = "/dev/null"
print(node_provider.KubernetesHttpApiClient("default").get("pods"))
"""


class ApiHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b'HTTP/1.0 200 OK\r\nContent-Length: 13\r\n\r\n{"items": []}')


def write_certificate(path, name, extension, issuer_key=None):
    """Write a new key and its certificate, self-signed unless `issuer_key` is set."""
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=kubernetes"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
        )
        .not_valid_before(datetime.now(UTC) - timedelta(days=1))
        .not_valid_after(datetime.now(UTC) + timedelta(days=1))
        .add_extension(extension, critical=issuer_key is None)
        .sign(issuer_key or key, hashes.SHA256())
    )
    encoding = serialization.Encoding.PEM
    key_format = serialization.PrivateFormat.PKCS8
    key_bytes = key.private_bytes(encoding, key_format, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(encoding) + key_bytes)
    return key


@pytest.fixture
def api_port(tmp_path):
    """Yield the port of a TLS server that trusted.pem has signed, and unrelated.pem has not."""
    authority = x509.BasicConstraints(ca=True, path_length=None)
    write_certificate(tmp_path / "unrelated.pem", "kubernetes", authority)
    issuer_key = write_certificate(tmp_path / "trusted.pem", "kubernetes", authority)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    write_certificate(tmp_path / "server.pem", "kube-apiserver", address, issuer_key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    with HTTPServer(("127.0.0.1", 0), ApiHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize(
    ("python_path", "authority", "expected_output"),
    [
        ("", "trusted", "Missing Authority Key Identifier"),
        (ROOT / "deploy/autoscaler", "trusted", "{'items': []}"),
        (ROOT / "deploy/autoscaler", "unrelated", "CERTIFICATE_VERIFY_FAILED"),
    ],
)
def test_sitecustomize_accepts_legacy_certificate_of_trusted_authority_only(
    api_port, tmp_path, python_path, authority, expected_output
):
    env = os.environ | {
        "PYTHONPATH": str(python_path),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT_HTTPS": str(api_port),
        "RAY_KUBERAY_CA_CERT_PATH": str(tmp_path / f"{authority}.pem"),
        "no_proxy": "127.0.0.1",
    }
    command = [sys.executable, "-c", CLIENT_SCRIPT]
    process = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert expected_output in process.stdout + process.stderr


@pytest.mark.parametrize(
    ("name", "key"), [("rayjob", "rayClusterSpec"), ("rayservice", "rayClusterConfig")]
)
def test_manifest_loads_sitecustomize_from_image(name, key):
    cluster = yaml.safe_load((ROOT / f"deploy/{name}.yaml").read_text())["spec"][key]
    (variable,) = cluster["autoscalerOptions"]["env"]
    assert variable["name"] == "PYTHONPATH"
    assert f"COPY deploy/autoscaler {variable['value']}" in (ROOT / "deploy/Dockerfile").read_text()
