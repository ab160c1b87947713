"""How tracing is set up, and what a collector can and cannot do to the server."""

import pytest
import trustme

from harness import free_ports, run, wait_until
from harness.graphs import add_constant
from observing.collector import Collector
from observing.models import infer


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add("add", add_constant(10))
    return module_repository


def roots(collector):
    return [span for span in collector.spans if span.name.startswith("POST")]


@pytest.mark.parametrize("protocol", ["http", "grpc"])
@pytest.mark.parametrize("is_secure", [False, True])
def test_the_standard_variables_are_enough_and_spans_are_flushed_at_exit(
    start, models, tmp_path, protocol, is_secure
):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    with Collector(protocol, authority if is_secure else None) as collector:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": {"http": "http/protobuf", "grpc": "GRPC"}[protocol],
            "OTEL_EXPORTER_OTLP_HEADERS": "api-key=s%20cret",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
            "OTEL_EXPORTER_OTLP_CERTIFICATE": tmp_path / "ca.pem",
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": tmp_path / "client.pem",
            "OTEL_SERVICE_NAME": "ranker",
            "OTEL_RESOURCE_ATTRIBUTES": "team=search",
            "OTEL_BSP_SCHEDULE_DELAY": 600_000,
        }
        server = start("serve", models, env=env)
        infer(server, "add")
        assert not collector.spans
        assert server.stop() == 0
    assert len(collector.spans) == 4, server.log
    assert {"service.name": "ranker", "team": "search"}.items() <= collector.spans[0].resource.items()
    assert collector.headers["api-key"] == "s cret" and "cret" not in server.log


@pytest.mark.parametrize(
    ("flags", "env", "least", "most"),
    [
        (["--trace-sample-rate=0.25"], {"OTEL_TRACES_SAMPLER": "always_off"}, 15, 85),
        ([], {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": 0.25}, 15, 85),
        ([], {"OTEL_SDK_DISABLED": "true"}, 0, 0),
        ([], {"OTEL_TRACES_EXPORTER": "none"}, 0, 0),
    ],
)
def test_only_the_share_that_is_asked_for_is_traced(start, models, flags, env, least, most):
    with Collector() as collector:
        server = start("serve", models, *flags, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, **env})
        assert all(infer(server, "add").ok for _ in range(200 if most else 3))
        server.stop()
    assert least <= len(roots(collector)) <= most


@pytest.mark.parametrize(
    ("sampler", "warning"),
    [("xray", "OTEL_TRACES_SAMPLER=xray"), ("traceidratio", "OTEL_TRACES_SAMPLER_ARG")],
)
def test_a_sampler_that_cannot_be_used_draws_a_warning_and_the_default(start, models, sampler, warning):
    with Collector() as collector:
        env = {"OTEL_TRACES_SAMPLER": sampler, "OTEL_TRACES_SAMPLER_ARG": "half"}
        server = start("serve", models, "--otlp-endpoint", collector.url, env=env)
        assert all(infer(server, "add").ok for _ in range(3))
        server.stop()
    assert len(roots(collector)) == 3 and f"{warning} is taken as" in server.log


def test_tritons_flags(start, models, caller):
    with Collector() as collector:
        url = collector.url.removeprefix("http://") + "/own/path"
        settings = ["mode=opentelemetry", f"opentelemetry,url={url}", "opentelemetry,resource=team=a=b"]
        settings += ["level=TIMESTAMPS", "rate=1", "count=2", "opentelemetry,bsp_max_export_batch_size=3"]
        flags = [f"--trace-config={setting}" for setting in settings]
        server = start("tritonserver", "--model-repository", models, *flags)
        for headers in [{}] * 5 + [caller.headers]:
            infer(server, "add", headers=headers)
        assert server.get("/v2/trace/setting").json()["trace_mode"] == "opentelemetry"
        assert server.post("/v2/trace/setting", json={"trace_rate": "5"}).status_code == 501
        server.stop()
    assert [span.parent for span in roots(collector)] == ["", "", caller.span]
    assert collector.paths == {"/own/path"}
    resource = collector.spans[0].resource
    assert (resource["service.name"], resource["team"]) == ("triton-inference-server", "a=b")


def test_tensorflow_servings_command_takes_our_flags(start, models, caller):
    with Collector("grpc") as collector:
        flags = [f"--otlp-endpoint={collector.url}", "--otlp-protocol=grpc", "--request-log-rate=1"]
        server = start(
            "tensorflow_model_server", "--model_name=add", f"--model_base_path={models}/add", *flags
        )
        infer(server, "add", headers=caller.headers)
        assert len(collector.of(caller, 4)) == 4
        server.wait_for_log(f'trace_id="{caller.trace}"')


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_collector_that_is_away_or_hangs_costs_only_spans(start, models, protocol):
    (port,) = free_ports(1)
    flags = [f"--otlp-endpoint=http://127.0.0.1:{port}", f"--otlp-protocol={protocol}"]
    server = start("serve", models, *flags, env={"OTEL_EXPORTER_OTLP_TIMEOUT": 200})
    assert infer(server, "add").ok
    server.wait_for_log("spans were lost")
    with Collector(protocol, port=port) as collector:
        wait_until(lambda: infer(server, "add").ok and "takes spans again" in server.log)
        assert server.log.partition("takes spans again")[0].count("spans were lost") == 1
        server.close()

        # An export that outlasts the test: if any request waited for it, that request would time out.
        env = {"OTEL_EXPORTER_OTLP_TIMEOUT": 600_000, "OTEL_BSP_MAX_QUEUE_SIZE": 16}
        collector.answering.clear()
        server = start("serve", models, *flags, env=env)
        assert all(infer(server, "add").ok for _ in range(100))
        assert server.stop() == 0
    assert "did not take the last spans" in server.log


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--otlp-endpoint=me:secret@127.0.0.1"], "--otlp-endpoint is not an http:// or https:// URL"),
        (["--otlp-endpoint=https://127.0.0.1:{port}"], "/absent.pem"),
        (["--trace-sample-rate=10"], "from 0 to 1"),
        (["--trace-config=opentelemetry,url=127.0.0.1:{port}"], "needs mode=opentelemetry"),
        (["--trace-config=mode=opentelemetry", "--trace-config=opentelemetry,uri=x"], "the keys are url"),
    ],
)
def test_a_wrong_flag_stops_the_start(models, flags, words):
    flags = [flag.format(port=free_ports(1)[0]) for flag in flags]
    ports = [f"--{api}-port=0" for api in ("http", "grpc", "metrics")]
    ended = run("serve", models, *ports, *flags, env={"OTEL_EXPORTER_OTLP_CERTIFICATE": "/absent.pem"})
    assert ended.returncode != 0 and words in ended.stderr and "secret" not in ended.stderr


def test_variables_that_cannot_be_honoured_cost_only_the_traces(start, models, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}
    server = start("serve", models, env=env)
    assert infer(server, "add").ok
    assert "no traces will be sent: OTEL_EXPORTER_OTLP_PROTOCOL cannot be 'http/json'" in server.log
