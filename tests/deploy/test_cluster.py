"""A real API server takes every manifest, with strict fields and Pod Security at "restricted".

KServe's and the Prometheus operator's definitions are not ours to carry. Stand-ins take any field, so
of those two kinds only the metadata and a runtime's pod are judged. To judge all of them, name a folder
that holds the real definitions in INFERMUX_TEST_CRDS.
"""

import copy
import os

import pytest

from deploy.chart import CHART, EVERYTHING, ON_A_VOLUME, helm, pod_template, render, serving_runtime
from deploy.cluster import running_cluster

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

NAMESPACE = "default"
FROM_A_STORE = {
    "models": {"targets": ["s3://bucket/models"]},
    "envFrom": [{"secretRef": {"name": "store"}}],
    "service": {"headless": True},
    "scratch": {"sizeLimit": "10Gi"},
    "disruptionBudget": {"maxUnavailable": "25%"},
}


def stand_in(group, version, kind):
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    versions = [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}]
    names = {"kind": kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": versions},
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    stand_ins = [
        stand_in("serving.kserve.io", "v1alpha1", "ServingRuntime"),
        stand_in("monitoring.coreos.com", "v1", "ServiceMonitor"),
    ]
    with running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        labels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        for command in (
            ["create", f"--filename={os.environ.get('INFERMUX_TEST_CRDS', '-')}"],
            ["wait", "--for=condition=Established", "crd", "--all"],
            ["label", "namespace", NAMESPACE, *labels],
            ["create", "serviceaccount", "default"],
        ):
            done = running.kubectl(*command, objects=stand_ins)
            assert done.returncode == 0, done.stderr
        yield running


def pod(spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}


@pytest.mark.parametrize("values", [ON_A_VOLUME, FROM_A_STORE, EVERYTHING], ids=["volume", "store", "all"])
def test_the_charts_objects_and_its_pod_are_admitted(cluster, values):
    objects = render(values)
    assert cluster.create(*objects, pod(pod_template(objects)["spec"]), dry_run="server") == ""


@pytest.mark.parametrize("name", ["infermux", "triton", "tensorflow"])
def test_a_serving_runtime_and_its_pod_are_admitted(cluster, name):
    runtime = serving_runtime(name)
    spec = {key: runtime["spec"][key] for key in ("containers", "volumes")}
    assert cluster.create(runtime, pod(spec), dry_run="server") == ""


def test_it_installs_and_upgrades_and_its_selectors_find_its_pods(cluster):
    for values in (ON_A_VOLUME, EVERYTHING):
        done = helm("upgrade", "--install", "live", CHART, values=values, kubeconfig=cluster.kubeconfig)
        assert done.returncode == 0, done.stderr
    kinds = "deployment,service,configmap,poddisruptionbudget,horizontalpodautoscaler,servicemonitor"
    found = cluster.kubectl("get", kinds, "--selector=app.kubernetes.io/instance=live", "--output=name")
    assert len(found.stdout.split()) == 7, found

    objects = render(EVERYTHING)
    pods = pod_template(objects)["metadata"]["labels"].items()
    services = [each["metadata"]["labels"].items() for each in objects if each["kind"] == "Service"]
    for each in objects:
        if selector := each.get("spec", {}).get("selector"):
            wanted = selector.get("matchLabels", selector).items()
            candidates = services if each["kind"] == "ServiceMonitor" else [pods]
            assert sum(wanted <= labels for labels in candidates) == 1, each


def test_the_server_does_refuse_an_unknown_field_and_a_root_user(cluster):
    spec = pod_template(render(ON_A_VOLUME))["spec"]
    assert "unknown field" in cluster.create(pod({**spec, "volume": []}), dry_run="server")
    as_root = copy.deepcopy(spec)
    as_root["securityContext"]["runAsUser"] = 0
    assert 'violates PodSecurity "restricted' in cluster.create(pod(as_root), dry_run="server")
