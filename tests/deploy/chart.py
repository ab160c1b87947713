"""Renders the Helm chart, and reads the other manifests."""

import os
import subprocess
import tempfile

import yaml

from harness import ROOT
from harness.programs import from_conda_forge

KUBERNETES = "1.34.3"
DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm" / "infermux"
ON_A_VOLUME = {"models": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}}}
EVERYTHING = {
    **ON_A_VOLUME,
    "state": {"volume": {"persistentVolumeClaim": {"claimName": "tasks"}}},
    "keys": {"secretName": "keys"},
    "tls": {"secretName": "tls", "requireClientCertificates": True},
    "autoscaling": {"enabled": True},
    "serviceMonitor": {"enabled": True, "keySecretName": "scraper", "labels": {"release": "prometheus"}},
    "podLabels": {"team": "search"},
    "env": [{"name": "TZ", "value": "UTC"}],
    "extraArgs": ["--poll-secs=0.05"],
}


def tool(program, *args, stdin=None, kubeconfig=os.devnull):
    """Runs helm or kubectl with none of the user's settings, so that it can reach no other cluster."""
    with tempfile.TemporaryDirectory() as home:
        command = [str(word) for word in (program, f"--kubeconfig={kubeconfig}", *args)]
        return subprocess.run(command, input=stdin, env={"HOME": home}, capture_output=True, text=True)


def helm(*args, values, **options):
    program = from_conda_forge("kubernetes-helm", "4.2.0", "helm")
    return tool(program, *args, "--values=-", stdin=yaml.safe_dump(values), **options)


def template(values):
    return helm("template", "ranker", CHART, f"--kube-version={KUBERNETES}", values=values)


def render(values):
    done = template(values)
    assert done.returncode == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout))


def of_kind(objects, kind):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def pod_template(objects):
    return of_kind(objects, "Deployment")["spec"]["template"]


def serving_runtime(name):
    return yaml.safe_load((DEPLOY / "kserve" / f"{name}.yaml").read_text())
