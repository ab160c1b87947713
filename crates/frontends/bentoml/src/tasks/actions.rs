//! The routes that submit, watch, fetch, retry and cancel a task.

use std::time::SystemTime;

use bytes::Bytes;
use chrono::{DateTime, SecondsFormat, Utc};
use http::StatusCode;
use infermux_engine::{Code, Error, ModelHandle};
use serde_json::json;

use super::database::{LIMITS, NoRoom, Owned, State, Status};
use super::record::Record;
use super::{Tasks, new_id};
use crate::errors::{self, error};
use crate::message::{Answer, Head, Incoming};
use crate::routes::TaskAction;
use crate::service::{Begun, Service};

/// The error is the answer that refuses the request.
type Result<T> = std::result::Result<T, Box<Answer>>;

/// What a task's route does, if the service's middleware lets the request by.
enum Effect {
    Submit(Owned),
    Retry { ended: Owned, new: Owned },
    Cancel(Owned),
}

/// `owner` is the name of the caller's key.
pub async fn answer(
    service: &Service,
    model: &ModelHandle,
    (api, action): (usize, TaskAction),
    owner: Option<&str>,
    request: &Incoming,
    body: Bytes,
) -> Begun {
    let (answer, effect) =
        plan(&service.tasks, action, owner, request).await.unwrap_or_else(|refusal| (*refusal, None));
    let begun = service.through_middleware(model, Head::new(request), &body, answer).await;
    let Some(effect) = effect.filter(|_| begun.0.passed_middleware) else { return begun };
    let route = service.description.apis[api].route.clone();
    let done = apply(&service.tasks, effect, route, Record::of_request(request, body)).await;
    service.tasks.changed.notify_one();
    done.map_or_else(|refusal| (*refusal, None), |()| begun)
}

/// Changes nothing.
async fn plan(
    tasks: &Tasks,
    action: TaskAction,
    owner: Option<&str>,
    request: &Incoming,
) -> Result<(Answer, Option<Effect>)> {
    let owned = |id| Owned { id, owner: owner.map(String::from) };
    let named = || {
        let mut pairs = request.parts.uri.query().unwrap_or_default().split('&');
        let id = pairs.find_map(|pair| pair.strip_prefix("task_id="));
        id.map(|id| owned(id.into()))
            .ok_or_else(|| Box::new(error(StatusCode::BAD_REQUEST, "task_id is required")))
    };
    let stated = |task: &Owned, state: State| {
        Answer::json(StatusCode::OK, &json!({ "task_id": task.id, "status": state.name() }))
    };
    match action {
        TaskAction::Submit => {
            let task = owned(new_id()?);
            Ok((stated(&task, State::InProgress), Some(Effect::Submit(task))))
        }
        TaskAction::Status => {
            let task = named()?;
            let Status { state, created, ended, .. } = status(tasks, task.clone()).await?;
            let (created, executed) =
                (timestamp(created), ended.filter(|_| state != State::Canceled).map(timestamp));
            let body = json!({ "task_id": task.id, "status": state.name(), "created_at": created, "executed_at": executed });
            Ok((Answer::json(StatusCode::OK, &body), None))
        }
        TaskAction::Get => Ok((result(tasks, named()?).await?, None)),
        TaskAction::Retry => {
            let (ended, new) = (named()?, owned(new_id()?));
            match status(tasks, ended.clone()).await?.state {
                State::InProgress => Err(refusal(&ended.id, State::InProgress)),
                _ => Ok((stated(&new, State::InProgress), Some(Effect::Retry { ended, new }))),
            }
        }
        TaskAction::Cancel => {
            let task = named()?;
            match status(tasks, task.clone()).await?.state {
                State::InProgress | State::Canceled => {
                    Ok((stated(&task, State::Canceled), Some(Effect::Cancel(task))))
                }
                finished => Err(refusal(&task.id, finished)),
            }
        }
    }
}

async fn status(tasks: &Tasks, task: Owned) -> Result<Status> {
    found(tasks.with_existing(move |database| database.status(&task)).await?)
}

async fn result(tasks: &Tasks, task: Owned) -> Result<Answer> {
    let id = task.id.clone();
    let (state, response) = found(tasks.with_existing(move |database| database.result(&task)).await?)?;
    let damaged =
        || error(StatusCode::INTERNAL_SERVER_ERROR, "the task's stored result is damaged; retry the task");
    Ok(response.ok_or_else(|| refusal(&id, state))?.to_response().unwrap_or_else(damaged))
}

async fn apply(tasks: &Tasks, effect: Effect, route: String, request: Record) -> Result<()> {
    let queued = match effect {
        Effect::Submit(task) => {
            tasks
                .with(true, move |it| it.submit(&task, &route, &request, SystemTime::now()).map(Some))
                .await?
        }
        Effect::Retry { ended, new } => {
            let retry = tasks.with_existing(move |database| {
                let Some((route, first)) = database.request(&ended)? else { return Ok(None) };
                // The first request's credentials may have expired, or gone with a restart.
                let again = Record { credentials: request.credentials.or(first.credentials), ..first };
                database.submit(&new, &route, &again, SystemTime::now()).map(Some)
            });
            retry.await?
        }
        Effect::Cancel(task) => {
            let id = task.id.clone();
            let state = found(tasks.with_existing(move |it| it.cancel(&task, SystemTime::now())).await?)?;
            return if state == State::Canceled { Ok(()) } else { Err(refusal(&id, state)) };
        }
    };
    found(queued)?.map_err(|no_room| {
        let error = match no_room {
            NoRoom::ForNow => {
                Error::new(Code::Overloaded, "too many tasks are unfinished; submit it again later")
            }
            NoRoom::Ever => Error::new(
                Code::TooLarge,
                format!("a task's request may have at most {} bytes", LIMITS.request_bytes()),
            ),
        };
        errors::from_core(&error).into()
    })
}

/// There may be no database, or no such task in it.
fn found<T>(task: Option<Option<T>>) -> Result<T> {
    task.flatten().ok_or_else(|| error(StatusCode::NOT_FOUND, "task_id not found").into())
}

fn refusal(id: &str, state: State) -> Box<Answer> {
    let why = match state {
        State::InProgress => "is not completed yet",
        State::Canceled => "was canceled",
        State::Completed | State::Failed => "has finished, and cannot be canceled",
    };
    error(StatusCode::BAD_REQUEST, &format!("task {id} {why}")).into()
}

fn timestamp(time: SystemTime) -> String {
    DateTime::<Utc>::from(time).to_rfc3339_opts(SecondsFormat::Micros, false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_are_spelled_as_python_spells_them() {
        let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1_709_251_199);
        assert_eq!(timestamp(time), "2024-02-29T23:59:59.000000+00:00");
    }
}
