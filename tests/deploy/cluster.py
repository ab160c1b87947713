"""A real kube-apiserver and etcd on loopback. There are no nodes, so objects are judged and never run."""

import contextlib
import secrets
import subprocess

import trustme
import yaml

from deploy.chart import KUBERNETES, tool
from harness import free_ports, wait_until
from harness.programs import from_conda_forge


class Cluster:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig

    def kubectl(self, *args, objects=()):
        program = from_conda_forge("kubernetes-client", KUBERNETES, "kubectl")
        return tool(program, *args, stdin=yaml.safe_dump_all(objects), kubeconfig=self.kubeconfig)

    def create(self, *objects, namespace="default", dry_run="none"):
        """Returns the server's complaint, which an unknown field or a warning is too, or else ""."""
        flags = [
            "--validate=strict",
            "--warnings-as-errors",
            f"--namespace={namespace}",
            f"--dry-run={dry_run}",
        ]
        done = self.kubectl("create", "--filename=-", *flags, objects=objects)
        return done.stderr or "failed" if done.returncode else ""


@contextlib.contextmanager
def _running(log, *command):
    with open(log, "wb") as output:
        process = subprocess.Popen([str(word) for word in command], env={}, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def running_cluster(folder):
    ports = free_ports(3)
    client, peer = (f"http://127.0.0.1:{port}" for port in ports[:2])
    authority, token, pem = trustme.CA(), secrets.token_hex(), folder / "server.pem"
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    (folder / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    server = {"server": f"https://127.0.0.1:{ports[2]}", "certificate-authority": str(folder / "ca.pem")}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    (folder / "kubeconfig").chmod(0o600)
    etcd = [
        *(from_conda_forge("etcd", "3.4.16", "etcd"), f"--data-dir={folder}/etcd"),
        *(f"--listen-client-urls={client}", f"--advertise-client-urls={client}"),
        *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        f"--initial-cluster=default={peer}",
    ]
    apiserver = [
        *(from_conda_forge("kubernetes-server", KUBERNETES, "kube-apiserver"), f"--etcd-servers={client}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={ports[2]}"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
        *(
            f"--tls-cert-file={pem}",
            f"--tls-private-key-file={pem}",
            f"--token-auth-file={folder}/tokens.csv",
        ),
        *(f"--service-account-key-file={pem}", f"--service-account-signing-key-file={pem}"),
        *("--service-account-issuer=test", "--authorization-mode=RBAC"),
    ]
    cluster, log = Cluster(folder / "kubeconfig"), folder / "apiserver.log"
    with _running(folder / "etcd.log", *etcd), _running(log, *apiserver) as process:

        def is_ready():
            assert process.poll() is None, log.read_text()[-3000:]
            return cluster.kubectl("get", "--raw=/readyz").returncode == 0

        wait_until(is_ready, 150, "kube-apiserver")
        yield cluster
