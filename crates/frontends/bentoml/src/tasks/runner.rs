//! Hands queued tasks to a service's workers, and stores what comes back.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use infermux_engine::{Code, Error, Model, ModelHandle, Owner, Payload, Request, Server};
use tokio::sync::SemaphorePermit;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::Tasks;
use super::capacity::{ApiCapacity, Capacity};
use super::database::{Claimed, Database, LIMITS, State};
use super::error::{Result, StorageError};
use super::record::Record;
use crate::errors;
use crate::message::{Answer, Head, as_task};
use crate::service::{Service, into_message};

/// How soon the death of another replica, or a cancellation through one, is noticed.
const PERIOD: Duration = Duration::from_millis(500);
const FORGET_PERIOD: Duration = Duration::from_secs(600);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const CLAIMED_AT_ONCE: usize = 64;
/// A streamed result that grows past this waits for a permit.
const LARGE_RESULT_BYTES: usize = 256 << 10;

type Loaded = (ModelHandle, Arc<Service>);

#[derive(Clone)]
struct Run {
    /// Tells runs from before a reload apart, since those use none of the new workers' capacity.
    service: Arc<Service>,
    api: usize,
    abort: AbortHandle,
}

/// One round of reading and updating the database.
struct Poll<F> {
    server: Server,
    loaded: F,
    runs: HashMap<String, Run>,
    cleans_up: bool,
    forgets: bool,
}

/// Never returns. `loaded` gives the service as it is at that moment, if it is loaded.
pub async fn run_queued<F>(server: Server, tasks: Arc<Tasks>, loaded: F)
where
    F: Fn() -> Option<Loaded> + Clone + Send + 'static,
{
    let (mut ends, mut runs) = (JoinSet::new(), HashMap::<String, Run>::new());
    let (mut clean_up_at, mut forget_at) = (Instant::now(), Instant::now() + FORGET_PERIOD);
    loop {
        tokio::select! {
            () = tasks.changed.notified() => {}
            Some(_) = ends.join_next() => {}
            () = sleep(PERIOD) => {}
        }
        while ends.try_join_next().is_some() {}
        runs.retain(|_, run| !run.abort.is_finished());
        if runs.is_empty()
            && !loaded().is_some_and(|(_, it)| it.description.apis.iter().any(|api| api.is_task))
        {
            continue;
        }
        let (cleans_up, forgets) = (is_due(&mut clean_up_at, PERIOD), is_due(&mut forget_at, FORGET_PERIOD));
        let poll =
            Poll { server: server.clone(), loaded: loaded.clone(), runs: runs.clone(), cleans_up, forgets };
        let Ok(Some(Some(((model, service), claimed)))) = tasks.with_existing(move |it| poll.run(it)).await
        else {
            continue;
        };
        if claimed.len() == CLAIMED_AT_ONCE {
            tasks.changed.notify_one();
        }
        for task in claimed {
            let Some(api) = service.description.apis.iter().position(|api| api.route == task.route) else {
                continue;
            };
            let id = task.id.clone();
            let abort = ends.spawn(run(model.clone(), Arc::clone(&service), api, task));
            runs.insert(id, Run { service: Arc::clone(&service), api, abort });
        }
    }
}

fn is_due(at: &mut Instant, period: Duration) -> bool {
    let is_due = *at <= Instant::now();
    if is_due {
        *at = Instant::now() + period;
    }
    is_due
}

impl<F: Fn() -> Option<Loaded>> Poll<F> {
    /// Gives the tasks that are now to be run, and on what.
    fn run(self, database: &mut Database) -> Result<Option<(Loaded, Vec<Claimed>)>> {
        let now = SystemTime::now();
        let unwanted = database.reconcile(self.runs.keys().cloned().collect::<HashSet<_>>(), now)?;
        unwanted.iter().filter_map(|id| self.runs.get(id)).for_each(|run| run.abort.abort());
        // Looked up only now, so that it is no older than any task that it has accepted.
        let Some((model, service)) = (self.loaded)().filter(|_| !self.server.is_draining()) else {
            return Ok(None);
        };
        let apis = &service.description.apis;
        let routes: Vec<_> = apis.iter().filter(|api| api.is_task).map(|api| api.route.as_str()).collect();
        if self.cleans_up {
            database.expire(now)?;
            database.recover(now)?;
            database.fail_unknown(&routes, now)?;
        }
        if self.forgets {
            database.forget_credentials()?;
        }
        if !model.is_ready() {
            return Ok(None);
        }
        let mut capacity = self.capacity(&model, &service);
        let queued = database.queued(&routes, CLAIMED_AT_ONCE)?.into_iter();
        let fitting = queued.filter(|(_, route)| {
            apis.iter().position(|api| api.route == *route).is_some_and(|api| capacity.take(api))
        });
        let claimed = database.claim(fitting.map(|(id, _)| id).take(CLAIMED_AT_ONCE).collect())?;
        Ok(Some(((model, service), claimed)))
    }

    fn capacity(&self, model: &Model, service: &Arc<Service>) -> Capacity {
        let apis = service.description.apis.iter().enumerate().map(|(index, api)| {
            let signature = model.signatures().get(api.signature);
            let is_its_own = |run: &&Run| run.api == index && Arc::ptr_eq(&run.service, service);
            ApiCapacity {
                calls: signature.map_or(1, |it| it.concurrency).saturating_mul(model.instances()),
                tasks_per_call: signature.map_or(1, |it| it.max_batch_size.max(1)),
                is_plain: !api.is_async,
                running: self.runs.values().filter(is_its_own).count(),
            }
        });
        Capacity::new(apis.collect(), service.description.threads.saturating_mul(model.instances()))
    }
}

/// It holds `model` until the result is stored, so a server that stops waits for that too.
async fn run(model: ModelHandle, service: Arc<Service>, api: usize, task: Claimed) {
    let Claimed { id, owner, request, .. } = task;
    let owner = owner.map_or(Owner::Nobody, |name| Owner::Key(name.as_str().into()));
    let (answer, _permit) = call(&model, &service, api, &id, owner, request)
        .await
        .unwrap_or_else(|error| (errors::from_core(&error), None));
    let state = if answer.status.as_u16() < 400 { State::Completed } else { State::Failed };
    let (tasks, response) = (&service.tasks, Record::of_response(answer));
    loop {
        let (own_id, response) = (id.clone(), response.clone());
        let stored = tasks.with_existing(move |it| it.finish(&own_id, state, &response, SystemTime::now()));
        let own_id = id.clone();
        let is_stored = match stored.await {
            Ok(_) => true,
            Err(StorageError::Busy) => false,
            // A result that the disk will never take must not hold up the tasks behind it.
            Err(_) => {
                tasks.with_existing(move |it| it.finish_unwritten(&own_id, SystemTime::now())).await.is_ok()
            }
        };
        if is_stored {
            return;
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// Gives the whole answer, and its permit if it is a large one.
async fn call<'a>(
    model: &ModelHandle,
    service: &'a Service,
    api: usize,
    id: &str,
    owner: Owner,
    request: Record,
) -> infermux_engine::Result<(Answer, Option<SemaphorePermit<'a>>)> {
    let incoming = request.to_request().ok_or_else(|| {
        tracing::error!("the stored request of task {id} is damaged");
        Error::new(Code::DataLoss, "the task's request is damaged")
    })?;
    let payload = Payload::Opaque(as_task(&Head::new(&incoming).message(request.body), id));
    let request =
        Request { signature: service.description.apis[api].signature, payload, owner, ..Request::default() };
    let (first, mut reply) = loop {
        let mut reply = service.server.infer(model, request.clone());
        match reply.next().await.unwrap_or_else(|| Err(Error::internal("the worker gave no answer"))) {
            // A queue refused it, so it has not run.
            Err(error) if error.code() == Code::Overloaded => sleep(RETRY_PAUSE).await,
            first => break (into_message(first?.payload), reply),
        }
    };
    let mut answer = Answer::from_worker(first, &service.content_types[api], reply.is_finished())
        .inspect_err(|error| tracing::error!("{error}"))?;
    if reply.is_finished() {
        return Ok((answer, None));
    }
    let (mut body, mut permit) = (answer.body.to_vec(), None);
    while let Some(part) = reply.next().await {
        let piece = into_message(part?.payload).body;
        let size = body.len() + piece.len();
        if size > LIMITS.result_bytes as usize {
            let message = format!("the task's result is larger than {} bytes", LIMITS.result_bytes);
            return Err(Error::new(Code::TooLarge, message));
        }
        if size > LARGE_RESULT_BYTES && permit.is_none() {
            permit = service.tasks.large_results.acquire().await.ok();
        }
        body.extend_from_slice(&piece);
    }
    answer.body = body.into();
    Ok((answer, permit))
}
