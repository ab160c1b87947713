//! A service's `tracing` and `logging` settings. Its worker warns about those that have no effect.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use infermux_engine::{Error, Result, Server};
use regex::RegexSet;
use serde::Deserialize;

use crate::log::RequestLog;
use crate::sampler::Sampler;
use crate::settings::{Details, Endpoint, Protocol, Tracing};

/// As `infermux._service.observing` writes it.
#[derive(Deserialize)]
struct Settings {
    name: String,
    tracing: Option<Traces>,
    access_log: Option<AccessLog>,
}

#[derive(Deserialize)]
struct Traces {
    endpoint: Option<String>,
    protocol: Option<Protocol>,
    insecure: bool,
    sample_rate: f64,
    timeout: Option<u32>,
    headers: BTreeMap<String, String>,
    certificate_file: Option<PathBuf>,
    excluded_urls: Vec<String>,
}

#[derive(Deserialize)]
struct AccessLog {
    skip_paths: Vec<String>,
    omitted: Vec<String>,
}

pub fn settings(server: &Server) -> Result<Option<(Tracing, Option<RequestLog>)>> {
    let models = server.ready_models();
    let mut all = models.iter().filter_map(|model| Some(&model.interface().service()?.telemetry));
    let Some(found) = all.find(|settings| !settings.is_null()) else { return Ok(None) };
    let Settings { name, tracing, access_log } = Settings::deserialize(found).map_err(|cause| {
        Error::invalid(format!("the service's `tracing` or `logging` setting is wrong: {cause}"))
    })?;
    let log = access_log.map(|AccessLog { skip_paths, omitted }| RequestLog {
        rate: 1.0,
        skip_paths,
        omitted,
        ..RequestLog::default()
    });
    Ok(Some((tracing.map(|it| it.tracing(name)).transpose()?.unwrap_or_default(), log)))
}

impl Traces {
    fn tracing(self, service: String) -> Result<Tracing> {
        let excluded = RegexSet::new(&self.excluded_urls).map_err(|cause| {
            Error::invalid(format!("`tracing.excluded_urls` must hold regular expressions: {cause}"))
        })?;
        let endpoint = self.endpoint.map(|url| Endpoint::new("`tracing.otlp.endpoint`", &url));
        Ok(Tracing {
            endpoint: endpoint.map(|endpoint| endpoint.with_scheme(self.insecure)),
            protocol: self.protocol,
            sampler: Some(Sampler::parent_or(self.sample_rate)),
            details: Details {
                excluded: Some(excluded),
                service_name: Some(service),
                headers: self.headers.into_iter().collect(),
                authorities: self.certificate_file,
                timeout: self.timeout.map(|seconds| Duration::from_secs(seconds.into())),
                ..Details::default()
            },
        })
    }
}
