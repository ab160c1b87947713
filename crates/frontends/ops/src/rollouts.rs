//! `/_infermux/rollouts`: where each model's rollout stands, and an operator's verdicts.

use std::sync::Arc;

use http::{Method, StatusCode};
use infermux_engine::access::{Key, Operation};
use infermux_engine::{Error, Result, Server};
use infermux_rollout::{Outcome, Requests, Rollouts};
use infermux_web::{
    Access, Client, FrontEnd, Offer, Request, Response, decode_path, error_response, http_status, json,
};
use serde_json::Value;

use crate::page::PREFIX;
use crate::{pretty, query_parameter};

/// An order has no body, but one is read, or its client might see a reset and no answer.
const IGNORED_BODY_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct RolloutsApi {
    server: Server,
    /// `None` on a server that has no settings file.
    rollouts: Option<Arc<Rollouts>>,
    key: Option<Key>,
}

pub enum Route {
    List,
    Status(String),
    Order(String, Outcome),
}

impl RolloutsApi {
    pub fn new(server: Server, rollouts: Option<Arc<Rollouts>>) -> Self {
        Self { server, rollouts, key: None }
    }

    /// It blocks.
    fn answer(&self, route: &Route, query: &str) -> Result<Value> {
        let parameter = |name| query_parameter(query, name);
        let has_tensors = parameter("tensors").map_or(Ok(true), |text| text.parse());
        let has_tensors = has_tensors.map_err(|_| Error::invalid("`tensors` must be true or false"))?;
        match route {
            Route::List => {
                let names = self.rollouts.iter().flat_map(|rollouts| rollouts.names());
                Ok(names.filter_map(|name| self.status(&name, has_tensors).ok()).collect())
            }
            Route::Status(name) => self.status(name, has_tensors),
            Route::Order(name, outcome) => {
                let version = parameter("version").map(|text| text.parse::<i64>()).transpose();
                let version = version.map_err(|_| Error::invalid("`version` must be a number"))?;
                self.rollouts_for(name)?.order(name, *outcome, version, parameter("content").as_deref())?;
                self.status(name, has_tensors)
            }
        }
    }

    fn status(&self, name: &str, has_tensors: bool) -> Result<Value> {
        // Other clients' requests are shown only to an admin's key, and so never on a server without keys.
        let shown = match (self.key.as_ref().is_some_and(Key::is_admin), has_tensors) {
            (false, _) => Requests::Hidden,
            (true, false) => Requests::Brief,
            (true, true) => Requests::Whole,
        };
        let mut status = self.rollouts_for(name)?.status(name, shown)?;
        status["may_decide"] = self.key.as_ref().is_none_or(Key::is_admin).into();
        Ok(status)
    }

    fn rollouts_for(&self, name: &str) -> Result<&Rollouts> {
        self.server.authorize_model(name)?;
        self.rollouts.as_deref().ok_or_else(|| Rollouts::not_found(name))
    }
}

impl FrontEnd for RolloutsApi {
    type Route = Route;

    fn route(&self, request: &Request, _: Offer) -> Option<Route> {
        let rest = request.uri().path().strip_prefix(PREFIX)?.strip_prefix("/rollouts")?;
        let name = |name: &str| decode_path(name).into_owned();
        match rest.split('/').collect::<Vec<_>>()[..] {
            [""] | ["", ""] => Some(Route::List),
            ["", model] => Some(Route::Status(name(model))),
            ["", model, "promote"] => Some(Route::Order(name(model), Outcome::Promoted)),
            ["", model, "reject"] => Some(Route::Order(name(model), Outcome::Rejected)),
            _ => None,
        }
    }

    fn access<'a>(&self, route: &'a Route, _: &Request) -> Access<'a> {
        if matches!(route, Route::Order(..)) { Operation::Control.into() } else { Operation::Index.into() }
    }

    fn seen_by(&self, key: &Key) -> Self {
        Self { server: self.server.seen_by(key), rollouts: self.rollouts.clone(), key: Some(key.clone()) }
    }

    async fn handle(&self, route: Route, request: Request, _: Client) -> Response {
        let (head, body) = request.into_parts();
        infermux_web::read_body(&head.headers, body, IGNORED_BODY_BYTES).await.ok();
        let is_allowed = match route {
            Route::Order(..) => head.method == Method::POST,
            _ => matches!(head.method, Method::GET | Method::HEAD),
        };
        if !is_allowed {
            return error_response(StatusCode::METHOD_NOT_ALLOWED, &Error::invalid("Method Not Allowed"));
        }
        let (api, query) = (self.clone(), head.uri.query().unwrap_or_default().to_owned());
        let answer = tokio::task::spawn_blocking(move || api.answer(&route, &query)).await;
        match answer.unwrap_or_else(|_| Err(Error::internal("the answer could not be made"))) {
            Ok(status) => json(StatusCode::OK, pretty(&status)),
            Err(error) => error_response(http_status(error.code()), &error.redacted()),
        }
    }

    fn close(&self) {
        self.rollouts.iter().for_each(|rollouts| rollouts.close());
    }
}
