"""Every way that kubectl has of reaching a cluster, against the real API server."""

import base64
import json
import socket
import subprocess
import time
import urllib.parse

import pytest

from cluster.kube import admin_config, needs_own_cluster, rule, unique, write_kubeconfig
from cluster.relay import Relay, plain_relay
from harness import server_environment, wait_until

PLUGIN = """#!/bin/sh
cd "$(dirname "$0")" || exit
echo "$1 $GREETING $KUBERNETES_EXEC_INFO" >> calls
tee last < credential
"""
MOUNT_ACCOUNT = """
mount -t tmpfs run /var/run
mkdir -p /var/run/secrets/kubernetes.io
ln -s "$0" /var/run/secrets/kubernetes.io/serviceaccount
exec "$@"
"""


@pytest.fixture(scope="module")
def cluster():
    return admin_config()[0]


@pytest.fixture(scope="module")
def account(namespace):
    return namespace.account(rule("*"))


@pytest.fixture(scope="module")
def token(namespace, account):
    return namespace.token(account)


@pytest.fixture
def connect(serve, tmp_path):
    def start(cluster, user, **settings):
        path = write_kubeconfig(tmp_path / "config", cluster, user)
        return serve(env={"KUBECONFIG": path}, **settings)

    return start


@pytest.fixture
def refusal(binary, namespace, tmp_path):
    """What a server says as it gives up."""

    def run(cluster, user, *arguments):
        path = write_kubeconfig(tmp_path / "config", cluster, user)
        command = [binary, "server", "-p", "0", "-n", namespace.name, *arguments]
        environment = server_environment(KUBECONFIG=path, SANDBOXED_BACKEND=None)
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode != 0
        assert "--backend local" in done.stderr
        return done.stderr

    return run


def is_ready(server):
    return server.api.get("/ready").status == 200


def write_plugin(directory, **status):
    (directory / "plugin").write_text(PLUGIN)
    (directory / "plugin").chmod(0o755)
    write_credential(directory, **status)
    return {
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "./plugin",
            "args": ["get-token"],
            "env": [{"name": "GREETING", "value": "hello"}],
            "provideClusterInfo": True,
        }
    }


def write_credential(directory, **status):
    (directory / "new").write_text(json.dumps({"kind": "ExecCredential", "status": status}))
    (directory / "new").replace(directory / "credential")


def test_a_list_of_files_with_relative_paths(start_server, namespace, cluster, token, tmp_path):
    first, second = tmp_path / "a", tmp_path / "b"
    first.mkdir(), second.mkdir()
    (first / "ca.crt").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    (first / "config").write_text(f"""
current-context: dangling
clusters: [{{name: c, cluster: {{server: "{cluster["server"]}/", certificate-authority: ca.crt}}}}]
""")
    (second / "token").write_text(token + "\r\n")
    (second / "config").write_text(f"""
clusters: [{{name: c, cluster: {{server: "https://127.0.0.1:1"}}}}]
users: [{{name: u, user: {{tokenFile: token}}}}]
contexts: [{{name: chosen, context: {{cluster: c, user: u, namespace: {namespace.name}}}}}]
""")
    files = f"{tmp_path}/absent::{first}/config:{second}/config"
    server = start_server(
        args=["--context", "chosen"], env={"KUBECONFIG": files, "SANDBOXED_BACKEND": None}
    )
    assert server.api.get("/health").json["backend"] == "kubernetes"
    assert is_ready(server)


@needs_own_cluster
def test_client_certificates_inline_and_from_a_plugin(connect, tmp_path):
    cluster, user = admin_config()
    assert is_ready(connect(cluster, user))

    certificate, key = (
        base64.b64decode(user[f"client-{part}-data"]).decode() for part in ("certificate", "key")
    )
    plugin = write_plugin(tmp_path, clientCertificateData=certificate, clientKeyData=key)
    assert is_ready(connect(cluster, plugin))


def test_a_plugin_runs_again_only_when_its_token_expires(connect, cluster, token, tmp_path):
    def calls():
        return (tmp_path / "calls").read_text().splitlines()

    plugin = write_plugin(tmp_path, token=token, expirationTimestamp="2001-01-01T00:00:00Z")
    server = connect(cluster, plugin)
    argument, greeting, info = calls()[0].split(" ", 2)
    assert (argument, greeting) == ("get-token", "hello")
    assert json.loads(info)["spec"]["cluster"]["server"] == cluster["server"]

    write_credential(tmp_path, token=token, expirationTimestamp="2999-01-01T00:00:00Z")
    wait_until(
        lambda: is_ready(server) and "2999-01-01" in (tmp_path / "last").read_text(),
        "the plugin to run again",
    )
    settled = len(calls())
    time.sleep(1.2)
    server.api.get("/api/v1/sandboxes/no-such-sandbox").expect(404)
    assert len(calls()) == settled


@pytest.fixture
def from_a_kubeconfig(connect, cluster):
    return lambda: connect(cluster, {"tokenFile": "token"})


@pytest.fixture
def from_a_pod(serve, cluster, tmp_path):
    """A mount namespace and two variables are all that tells a server that it is in one."""
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    address = urllib.parse.urlsplit(cluster["server"])
    environment = {
        "KUBECONFIG": None,
        "HOME": tmp_path,
        "KUBERNETES_SERVICE_HOST": address.hostname,
        "KUBERNETES_SERVICE_PORT": address.port,
    }
    prefix = ["unshare", "--mount", "sh", "-ec", MOUNT_ACCOUNT, tmp_path]
    return lambda: serve(env=environment, prefix=prefix)


@pytest.mark.parametrize(
    "origin", ["from_a_kubeconfig", pytest.param("from_a_pod", marks=needs_own_cluster)]
)
def test_a_rotated_token_is_read_again(request, origin, namespace, account, tmp_path):
    def put_token(token):
        """In a new file, as the kubelet does."""
        (tmp_path / "new").write_text(token)
        (tmp_path / "new").replace(tmp_path / "token")

    anchor = unique("anchor")
    namespace.add("v1", "Secret", anchor)
    bound = ["--bound-object-kind=Secret", f"--bound-object-name={anchor}"]
    put_token(namespace.kubectl("create", "token", account, *bound))
    server = request.getfixturevalue(origin)()

    namespace.kubectl("delete", "secret", anchor)
    wait_until(
        lambda: not is_ready(server) and "does not accept these credentials" in server.log,
        "the first token to be refused",
    )
    put_token(namespace.token(account))
    wait_until(lambda: is_ready(server), "the second token to be used", seconds=45)


def test_a_proxy_and_a_tls_server_name(connect, cluster, token):
    address = urllib.parse.urlsplit(cluster["server"])
    with Relay((address.hostname, address.port or 443)) as proxy:
        renamed = {
            "server": f"https://cluster.invalid:4443{address.path}",
            "tls-server-name": cluster.get("tls-server-name", address.hostname),
            "proxy-url": proxy.url,
        }
        server = connect(cluster | renamed, {"token": token})
        assert server.api.run("bash", code="echo through")["stdout"] == "through\n"
        assert {head for _, head in proxy.heads} == {b"CONNECT cluster.invalid:4443 HTTP/1.1"}
        server.stop()


def test_a_path_prefix_throttling_and_cut_connections(connect):
    with plain_relay("/k8s/c-1") as relay:
        server = connect({"server": f"{relay.url}/k8s/c-1"}, {})
        relay.cut()
        sandbox = server.api.create("bash")
        sandbox.sh("echo kept > file")

        lookup = b"id%3Dabsent-0123456789"
        relay.throttled, relay.refusals_left = lookup, 2
        server.api.get("/api/v1/sandboxes/absent-0123456789").expect(404)
        first, second, third, *_ = relay.times_of(lookup)
        assert min(second - first, third - second) >= 1

        watches = len(relay.times_of(b"watch=true"))
        relay.cut()
        wait_until(lambda: len(relay.times_of(b"watch=true")) > watches, "a new watch")
        assert sandbox.sh("cat file") == "kept\n"
        server.api.destroy_all_made()
        server.stop()


def test_what_cannot_be_trusted_or_reached_is_refused(refusal, cluster, token, tmp_path):
    user = {"token": token}
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other"
    command = [*make.split(), "-keyout", "other.key", "-out", "other.crt"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    stranger = {"server": cluster["server"], "certificate-authority": "other.crt"}
    assert "certificate" in refusal(stranger, user)
    assert "wrong.invalid" in refusal(cluster | {"tls-server-name": "wrong.invalid"}, user)

    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{unheard.getsockname()[1]}"
        assert f"cannot reach the cluster at {url}" in refusal({"server": url}, user)

    assert "credentials" in refusal(cluster, {"token": "wrong"})
    assert "it has test" in refusal(cluster, user, "--context", "production")
    assert "cannot impersonate" in refusal(cluster, user | {"as": "someone"})

    absent = {"apiVersion": "v1", "command": "no-such-plugin", "installHint": "brew install it"}
    assert "brew install it" in refusal(cluster, {"exec": absent})
    expired = {"apiVersion": "v1", "command": "sh", "args": ["-c", "echo log in again >&2; false"]}
    assert "log in again" in refusal(cluster, {"exec": expired})
