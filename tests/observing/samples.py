"""Reads the Prometheus page."""

from collections import Counter

from prometheus_client.parser import text_string_to_metric_families


def samples(server, name, url=None, **options):
    page = server.session.get(url or server.metrics_url, timeout=60, **options)
    assert page.ok, page.text
    families = text_string_to_metric_families(page.text)
    # The parser ends every counter's name in `_total`.
    return [each for family in families for each in family.samples if each.name in (name, f"{name}_total")]


def total(server, name, url=None, **labels):
    return sum(each.value for each in samples(server, name, url) if labels.items() <= each.labels.items())


def request_counts(server, **options):
    """By model, version, API and code."""
    found = samples(server, "infermux_requests_total", **options)
    labels = ("model", "version", "api", "code")
    return Counter({tuple(each.labels.get(name, "") for name in labels): each.value for each in found})
