"""Request rate, errors, latency and tokens."""

import re

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from evenhand.protocol.registry import PROTOCOLS

GENERATION_ROUTES = tuple(f"/v1/{path}" for path in PROTOCOLS)
_DURATION_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_OVERHEAD_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
# A quote inside an answer's text is escaped, so only real keys match.
_USAGE = re.compile(rb'"(prompt|input|completion|output)_tokens":\s*([1-9]\d{0,11})')
_TOKEN_KINDS = {b"prompt": "prompt", b"input": "prompt", b"completion": "completion", b"output": "completion"}


class TrafficMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.requests = Counter(
            "evenhand_requests",
            "Requests, by final status; 499 means that the client disconnected.",
            ["route", "model", "status"],
            registry=registry,
        )
        self.duration = Histogram(
            "evenhand_request_duration_seconds",
            "From arrival to the last byte.",
            ["route", "model"],
            buckets=_DURATION_BUCKETS,
            registry=registry,
        )
        self.first_token = Histogram(
            "evenhand_time_to_first_token_seconds",
            "From arrival to a stream's first chunk.",
            ["model"],
            buckets=_DURATION_BUCKETS,
            registry=registry,
        )
        self.overhead = Histogram(
            "evenhand_added_latency_seconds",
            "From a generation request's last byte until it goes to the backend.",
            ["model"],
            buckets=_OVERHEAD_BUCKETS,
            registry=registry,
        )
        self.tokens = Counter(
            "evenhand_tokens", "Tokens, as the backend reported them.", ["model", "kind"], registry=registry
        )
        self.rebalance = Counter(
            "evenhand_rebalance",
            "Requests with attention groups, by result; missing means unavailable although the operator enabled it.",
            ["model", "result"],
            registry=registry,
        )
        self.readiness = Counter("evenhand_readiness_checks", "Answers to /readyz.", ["result"], registry=registry)
        for result in ("ready", "not_ready"):
            self.readiness.labels(result)
        self.in_flight = Gauge(
            "evenhand_requests_in_flight", "Requests being served.", multiprocess_mode="livesum", registry=registry
        )

    def initialize_model(self, model: str) -> None:
        """Create the series of `model` at 0, because `rate()` misses a series' first sample."""
        for result in ("applied", "unavailable", "missing"):
            self.rebalance.labels(model, result)
        for route in GENERATION_ROUTES:
            self.duration.labels(route, model)
            for status in (200, 502):
                self.requests.labels(route, model, status)
        for kind in set(_TOKEN_KINDS.values()):
            self.tokens.labels(model, kind)
        self.first_token.labels(model)
        self.overhead.labels(model)

    def count_tokens(self, model: str, content: bytes) -> None:
        """Count the last non-zero usage figures in `content`, the start and end of a response, without parsing it."""
        start = content.find(b'"usage":')
        if start >= 0:
            counts = {_TOKEN_KINDS[name]: int(count) for name, count in _USAGE.findall(content, start)}
            for kind, count in counts.items():
                self.tokens.labels(model, kind).inc(count)
