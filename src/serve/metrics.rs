//! What the service counts.

use std::time::Duration;

use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Result};

use super::limits::{Limits, Resource};
use crate::layout::ApiVersion;
use crate::telemetry::metrics::{LATENCY_BUCKETS, Metrics};

pub struct ServiceMetrics {
    all: Metrics,
    requests: IntCounterVec,
    seconds: HistogramVec,
    connections: IntGauge,
    subscriptions: IntGauge,
    catching_up: IntGauge,
}

impl ServiceMetrics {
    pub fn new(version: ApiVersion) -> Result<Self> {
        let all = Metrics::new(version);
        let gauge = |name, help| all.register(IntGauge::with_opts(all.options(name, help)));
        let requests = all.options("serve_requests_total", "Requests that have been answered");
        let seconds =
            all.options("serve_request_seconds", "From a request to the start of its answer");
        let seconds = HistogramOpts::from(seconds).buckets(LATENCY_BUCKETS.into());
        Ok(Self {
            requests: all.register(IntCounterVec::new(requests, &["over", "route", "status"]))?,
            seconds: all.register(HistogramVec::new(seconds, &["route"]))?,
            connections: gauge(
                "serve_connections",
                "HTTP connections, and open requests over NATS",
            )?,
            subscriptions: gauge(
                "serve_subscriptions",
                "Subscriptions; one with large sets counts as several",
            )?,
            catching_up: gauge(
                "serve_catching_up",
                "Subscriptions whose turn it is to read history",
            )?,
            all,
        })
    }

    pub fn count(&self, over: &str, route: Option<&str>, status: u16, took: Duration) {
        let route = route.unwrap_or("none");
        self.requests.with_label_values(&[over, route, &status.to_string()]).inc();
        self.seconds.with_label_values(&[route]).observe(took.as_secs_f64());
    }

    pub fn text(&self, limits: &Limits) -> Result<String> {
        let in_use = |resource| limits.in_use(resource) as i64;
        self.connections.set(in_use(Resource::Connections));
        self.subscriptions.set(in_use(Resource::Subscriptions));
        self.catching_up.set(in_use(Resource::Turns) + in_use(Resource::ArchiveTurns));
        self.all.text()
    }
}
