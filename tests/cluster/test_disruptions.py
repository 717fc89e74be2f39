"""Tests that change the whole cluster, and so run alone."""

import contextlib
import os
import re
import signal
import subprocess
import time

from cluster.kube import Namespace, cluster, metric, name_of, needs_own_cluster
from harness import server_environment, wait_until

pytestmark = needs_own_cluster
STRICT = {"allow_unenforced_network": False}


@contextlib.contextmanager
def firewall():
    """Stops traffic between pods, as a network plugin that enforces the policy would."""
    rule = ["FORWARD", "-s", "10.244.0.0/22", "-d", "10.244.0.0/22", "-j", "DROP"]
    cluster("exec", "iptables", "-w", "-I", *rule)
    try:
        yield
    finally:
        cluster("exec", "iptables", "-w", "-D", *rule)


def test_a_cluster_that_ignores_the_policy_is_refused_or_reported(binary, serve, namespace):
    strict = serve(STRICT)
    for _ in range(2):
        reply = strict.api.post("/api/v1/run", {"language": "bash", "code": "echo ran"})
        assert "--allow-unenforced-network" in reply.expect(503)["error"]
    wait_until(
        lambda: not namespace.pods(f"sandboxed/instance={strict.instance}"), "its pods to go"
    )

    assert not serve().api.create("bash").created["enforced"]["network"]

    environment = server_environment(KUBECONFIG=os.environ["KUBECONFIG"], SANDBOXED_BACKEND=None)
    doctor = [binary, "doctor", "-n", namespace.name, "--allow-unenforced-network", "bash"]
    report = subprocess.run(doctor, env=environment, capture_output=True, text=True, check=False)
    assert re.search(r"^warning +network .*ignores", report.stdout, re.MULTILINE), report


def test_a_cluster_needs_no_flag_while_it_enforces_the_policy(serve):
    closed = Namespace.create()
    with firewall():
        strict = serve(STRICT | {"pool": {"size": 1}}, within=closed, sweep_seconds=1)
        sandbox = strict.api.create("bash")
    assert sandbox.created["enforced"]["network"]
    assert sandbox.sh("echo ran") == "ran\n"

    selector = "jsonpath={.spec.podSelector.matchLabels}{.spec.policyTypes}{.spec.egress}"
    policy = closed.kubectl("get", "networkpolicy", "sandboxed", "-o", selector)
    assert policy == '{"sandboxed/role":"sandbox"}["Ingress","Egress"]'

    # The next server takes the published finding, and makes no test pods.
    second = serve(within=closed)
    assert second.api.create("bash").created["enforced"]["network"]
    assert metric(second, 'sandboxed_kubernetes_requests_total{verb="create",status="201"}') == 2

    # Not even a warm pod runs code on the strength of a policy that has gone.
    wait_until(lambda: closed.pods_of(strict, "offered"), "a warm pod")
    closed.kubectl("delete", "networkpolicy", "sandboxed")
    time.sleep(1.5)  # The server trusts its last look for sweep_seconds.
    reply = strict.api.post("/api/v1/run", {"language": "bash", "code": "echo ran"})
    assert "--allow-unenforced-network" in reply.expect(503)["error"]
    assert not strict.api.get(sandbox.route).expect(200)["enforced"]["network"]


def test_an_api_server_restart(serve, namespace):
    server = serve()
    kept, doomed = server.api.create("bash"), server.api.create("bash")
    kept.sh("echo kept > file")
    doomed_pod = name_of(namespace.pod(doomed))

    # While the server is held still its watch falls behind, too far for the new API server.
    with kept.stream(command="echo begun; sleep 600", timeout_seconds=900) as events:
        assert next(events).data["text"] == "begun\n"
        server.process.send_signal(signal.SIGSTOP)
        try:
            namespace.add("v1", "ConfigMap", "a-later-version")
            cluster("restart-apiserver")
            namespace.kubectl("delete", "pod", doomed_pod, "--force", "--wait=false")
        finally:
            server.process.send_signal(signal.SIGCONT)
        *_, last = events
    assert last.data["outcome"] == "lost"

    wait_until(lambda: metric(server, "sandboxed_kubernetes_relists_total"), "410 Gone")
    wait_until(lambda: server.api.get(doomed.route).status == 404, "the deletion to be noticed")
    assert kept.sh("cat file") == "kept\n"
    assert server.api.run("bash", code="echo new")["stdout"] == "new\n"
