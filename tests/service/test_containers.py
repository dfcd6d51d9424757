"""The Compose file and the Kubernetes manifest start a server that passes their own checks. No container is run."""

import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml

from redmq_client import Client
from redmq_server.service.options import PORTS
from tests.support.server import REDMQ

DEPLOY = Path(__file__).parents[2] / "deploy"
DEFAULT_PORTS = {front_end: port for front_end, (_, port, _) in PORTS.items()}


@pytest.mark.slow
def test_the_compose_service_gets_an_administrator_and_becomes_healthy(start_server):
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["redmq"]
    assert (DEPLOY / service["build"]["context"] / service["build"]["dockerfile"]).exists()
    assert service["ports"] == [f"127.0.0.1:{port}:{port}" for port in DEFAULT_PORTS.values()]
    defaults = {name: re.search(r":-(\w+)", value) for name, value in service["environment"].items()}
    server = start_server(env={name: default[1] if default else "s3cret" for name, default in defaults.items()})
    Client(f"redmq://admin:s3cret@127.0.0.1:{server.port}").close()
    _, _, *words = service["healthcheck"]["test"]
    check = [sys.executable, *(word.replace("15672", str(server.http_port)) for word in words)]
    assert f":{server.http_port}/" in check[-1]
    subprocess.run(check, check=True)
    server.stop()
    assert subprocess.run(check, capture_output=True, check=False).returncode == 1


def test_the_pod_starts_from_its_config_map_and_passes_its_probes(start_server, tmp_path):
    parts = {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())}
    pod = parts["StatefulSet"]["spec"]["template"]
    [container] = pod["spec"]["containers"]
    assert parts["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert {port["name"]: port["containerPort"] for port in container["ports"]} == DEFAULT_PORTS
    assert {port["targetPort"]: port["port"] for port in parts["Service"]["spec"]["ports"]} == DEFAULT_PORTS
    [mount] = [each["mountPath"] for each in container["volumeMounts"] if each["name"] == "config"]
    for name, text in parts["ConfigMap"]["data"].items():
        (tmp_path / name).write_text(text)
    secrets = {
        each["name"]: each["valueFrom"]["secretKeyRef"]["key"] for each in container["env"] if "valueFrom" in each
    }
    arguments = [word.replace(mount, str(tmp_path)) for word in container["args"]]
    server = start_server(command=(*REDMQ, *arguments), env=secrets)
    Client(f"redmq://user:password@127.0.0.1:{server.port}").close()
    assert "Imported" in server.log and server.log.startswith("{")
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        with urllib.request.urlopen(server.http_url + container[probe]["httpGet"]["path"]) as answer:
            assert answer.status == 200
