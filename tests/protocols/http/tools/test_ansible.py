"""The modules of Ansible's `community.rabbitmq` that use the HTTP API. The others run `rabbitmqctl`."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.protocols.http.api import EVERYTHING, Api

pytestmark = pytest.mark.compat

ANSIBLE = Path(__file__).parents[4] / "build/ansible/bin"


@pytest.fixture
def play(root, tmp_path, bare_environment):
    """Run tasks, each a module and its arguments. Returns how many changed something."""
    login = {"login_host": "127.0.0.1", "login_port": str(root.server.http_port)}
    login |= {"login_user": "guest", "login_password": "guest"}
    (tmp_path / "ansible.cfg").write_text("[connection]\npipelining = true\n")
    environment = bare_environment | {"ANSIBLE_CONFIG": str(tmp_path / "ansible.cfg")}
    variables = {"ansible_python_interpreter": str(ANSIBLE / "python"), "ansible_remote_tmp": str(tmp_path / "remote")}

    def run(*tasks):
        steps = [{f"community.rabbitmq.rabbitmq_{module}": arguments | login} for module, arguments in tasks]
        book = [{"hosts": "localhost", "connection": "local", "gather_facts": False, "vars": variables, "tasks": steps}]
        (tmp_path / "play.json").write_text(json.dumps(book))
        command = [ANSIBLE / "ansible-playbook", "--inventory", "localhost,", tmp_path / "play.json"]
        done = subprocess.run(command, env=environment, input="", capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return int(re.search(r"changed=(\d+)", done.stdout)[1])

    return run


@pytest.mark.timeout(300)
def test_a_second_run_changes_nothing(play, root, name):
    here = {"vhost": name}
    grant = here | {f"{right}_priv": pattern for right, pattern in EVERYTHING.items()}
    topics = [here | {"exchange": "amq.topic", "read_priv": "^a", "write_priv": "^b"}]
    ends = here | {"name": "orders", "destination": "billing", "destination_type": "queue"}
    tasks = [
        ("vhost", {"name": name}),
        ("user", {"user": name, "password": "s3cret", "tags": "policymaker", "topic_permissions": topics, **grant}),
        # With no tag, this user's password can be checked only by the words of the refusal.
        ("user", {"user": f"{name}-app", "password": "s3cret", "update_password": "always", **grant}),
        ("policy", here | {"name": "cap", "pattern": "^bill", "apply_to": "queues", "tags": {"max-length": 9}}),
        ("exchange", here | {"name": "orders", "exchange_type": "topic"}),
        ("queue", here | {"name": "billing", "message_ttl": 60_000, "dead_letter_exchange": "dead"}),
        ("binding", ends | {"routing_key": "order.#", "arguments": {"kind": "paid"}}),
    ]
    assert (play(*tasks), play(*tasks)) == (len(tasks), 0)

    user = Api(root.server, name, name, "s3cret")
    assert user.get("policies/~/cap")["definition"] == {"max-length": 9}
    assert user.get("queues/~/billing")["arguments"]["x-message-ttl"] == 60_000
    assert [each["read"] for each in root.get(f"users/{name}/topic-permissions")] == ["^a"]

    removals = [(module, arguments | {"state": "absent"}) for module, arguments in reversed(tasks)]
    assert play(*removals) == len(tasks)
    assert name not in root.names("users") + root.names("vhosts")
