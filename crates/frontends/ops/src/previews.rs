//! `/_infermux/preview/rows` and `/photo`: what a model would get of a table or a photo. No model is run.
//!
//! Each takes the body, content type and options that an inference route would, and uses the same reader.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use infermux_engine::access::{Key, Operation};
use infermux_engine::{Code, Error, Model, Picture, Result, Server, VersionChoice};
use infermux_web::{
    Access, Client, FrontEnd, Offer, Request, Response, error_response, http_status, json, offload, photos,
    read_body, respond, rows,
};
use serde::Serialize;
use serde_json::json;

use crate::page::PREFIX;
use crate::query_parameter;

/// A picture's size and steps, as JSON. The body is its RGB bytes.
const PICTURE: HeaderName = HeaderName::from_static("infermux-picture");

#[derive(Clone)]
pub struct PreviewsApi {
    server: Server,
    max_request_bytes: usize,
}

pub enum Route {
    Rows,
    Photo,
}

#[derive(Serialize)]
struct Table<'a> {
    count: usize,
    shapes: Vec<&'a [usize]>,
    columns: Vec<Column<'a>>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct Column<'a> {
    name: &'a str,
    is_read: bool,
    /// Numbers are texts too, so that a browser rounds none.
    cells: Vec<Option<&'a str>>,
}

impl PreviewsApi {
    pub fn new(server: Server, max_request_bytes: usize) -> Self {
        Self { server, max_request_bytes }
    }

    async fn answer(&self, route: Route, request: Request) -> Result<Response> {
        let ((head, body), limit) = (request.into_parts(), self.max_request_bytes);
        let body = read_body(&head.headers, body, limit).await?;
        let model = self.model(&head)?;
        offload(usize::MAX, move || match route {
            Route::Photo => picture(photos::picture(&model, &head, &body)?),
            Route::Rows => {
                let preview = rows::preview(&model, body, &head.headers, limit)?;
                let columns = preview.columns.iter().map(|column| Column {
                    name: &column.name,
                    is_read: column.is_read,
                    cells: column.cells.iter().map(Option::as_deref).collect(),
                });
                let shapes = preview.shapes.iter().map(|shape| &shape[..]).collect();
                let table =
                    Table { count: preview.count, shapes, columns: columns.collect(), notes: &preview.notes };
                Ok(json(StatusCode::OK, serde_json::to_vec(&table).map_err(unwritable)?))
            }
        })
        .await
    }

    fn model(&self, head: &Parts) -> Result<Arc<Model>> {
        let parameter = |name| query_parameter(head.uri.query().unwrap_or_default(), name);
        let version = VersionChoice::parse(&parameter("version").unwrap_or_default());
        let model = self.server.ready_model(&parameter("model").unwrap_or_default(), &version)?;
        match model.interface().service() {
            // Its middleware decides who may learn of its inputs, and sees only requests that run.
            Some(_) => {
                Err(Error::new(Code::PermissionDenied, "a service's input is read only when it is called"))
            }
            None => Ok(model),
        }
    }
}

fn picture(Picture { width, height, rgb, steps }: Picture) -> Result<Response> {
    let about = json!({ "width": width, "height": height, "steps": steps }).to_string();
    let mut response = respond(StatusCode::OK, HeaderValue::from_static("application/octet-stream"), rgb);
    response.headers_mut().insert(PICTURE, HeaderValue::try_from(about).map_err(unwritable)?);
    Ok(response)
}

fn unwritable(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("the preview could not be written: {cause}"))
}

impl FrontEnd for PreviewsApi {
    type Route = Route;

    fn route(&self, request: &Request, _: Offer) -> Option<Route> {
        match request.uri().path().strip_prefix(PREFIX).filter(|_| request.method() == Method::POST)? {
            "/preview/rows" => Some(Route::Rows),
            "/preview/photo" => Some(Route::Photo),
            _ => None,
        }
    }

    /// It costs what decoding a request does, so it needs the same right.
    fn access<'a>(&self, _: &'a Route, _: &Request) -> Access<'a> {
        Operation::Infer.into()
    }

    fn seen_by(&self, key: &Key) -> Self {
        Self { server: self.server.seen_by(key), ..*self }
    }

    async fn handle(&self, route: Route, request: Request, _: Client) -> Response {
        let answer = self.answer(route, request).await;
        answer.unwrap_or_else(|error| error_response(http_status(error.code()), &error.redacted()))
    }
}
