"""A service with spans of its own, which it sends to the same collector."""

import os
import urllib.request

import bentoml
import numpy as np
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import infermux

URL = os.environ["COLLECTOR"] + "/v1/traces"


class Sender(SpanProcessor):
    def on_end(self, span):
        request = ExportTraceServiceRequest()
        request.resource_spans.add().scope_spans.add().spans.add(
            name=span.name,
            trace_id=span.context.trace_id.to_bytes(16),
            span_id=span.context.span_id.to_bytes(8),
            parent_span_id=span.parent.span_id.to_bytes(8) if span.parent else b"",
            start_time_unix_nano=span.start_time,
        )
        urllib.request.urlopen(URL, request.SerializeToString()).close()


provider = TracerProvider()
provider.add_span_processor(Sender())
tracer = provider.get_tracer("service")


@bentoml.service(
    tracing={
        "exporter_type": "otlp",
        "sample_rate": 1.0,
        "excluded_urls": "^/context",
        "max_tag_value_length": 9,
        "otlp": {"protocol": "http", "endpoint": URL, "http": {"headers": {"team": "search"}}},
    },
    logging={"access": {"skip_paths": ["/context"], "request_content_type": False}},
)
class Traced:
    @bentoml.api
    def plain(self, number: int) -> int:
        with tracer.start_as_current_span("own"):
            return 1 // number

    @bentoml.api
    async def relay(self, number: int) -> list:
        with tracer.start_as_current_span("own"):
            answer = await infermux.Model("add").infer_async(x=np.full((1, 4), number, np.float32))
        return answer["y"].tolist()

    @bentoml.api
    def context(self) -> str:
        return f"{trace.get_current_span().get_span_context().trace_id:032x}"
