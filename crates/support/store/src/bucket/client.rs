//! A bucket's client, which learns from the store's answers where the bucket is and whether it is public.
//!
//! With no credentials given, requests go unsigned, and the instance's identity is sought only once
//! one is refused. The other order would cost each start outside a cloud the wait for a metadata
//! service that is not there.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use infermux_model::{Code, Result};
use object_store::ObjectStore;
use parking_lot::Mutex;

use crate::transport::NamedRegion;

pub type Store = Arc<dyn ObjectStore>;
type Build = Box<dyn Fn(&Access) -> Result<Store> + Send + Sync>;

#[derive(Clone)]
pub struct Access {
    /// Requests go without credentials until one is refused.
    pub is_unsigned: bool,
    /// Only S3 has one.
    pub region: Option<String>,
}

#[derive(Clone)]
struct Connection {
    access: Access,
    store: Store,
}

pub struct Client {
    build: Build,
    named_region: NamedRegion,
    current: Mutex<Connection>,
    has_answered: AtomicBool,
}

impl Client {
    pub fn new(
        access: Access,
        named_region: NamedRegion,
        build: impl Fn(&Access) -> Result<Store> + Send + Sync + 'static,
    ) -> Result<Self> {
        let current = Mutex::new(Connection { store: build(&access)?, access });
        Ok(Self { build: Box::new(build), named_region, current, has_answered: AtomicBool::new(false) })
    }

    /// Makes `request`, and retries with credentials or in another region if the failure calls for it.
    pub async fn ask<T, F: Future<Output = Result<T>>>(&self, request: impl Fn(Store) -> F) -> Result<T> {
        let mut connection = self.current.lock().clone();
        let mut answer = self.ask_in_region(&mut connection, &request).await;
        if let Err(refusal) = &answer
            && connection.access.is_unsigned
            && self.may_be_private(refusal.code())
        {
            let context =
                format!("without credentials {}, and with the instance's identity: ", refusal.message());
            connection = self.connect(Access { is_unsigned: false, ..connection.access })?;
            answer =
                self.ask_in_region(&mut connection, &request).await.map_err(|error| error.prefixed(context));
        }
        if answer.is_ok() {
            self.has_answered.store(true, Ordering::Relaxed);
            *self.current.lock() = connection;
        }
        answer
    }

    async fn ask_in_region<T, F: Future<Output = Result<T>>>(
        &self,
        connection: &mut Connection,
        request: &impl Fn(Store) -> F,
    ) -> Result<T> {
        let answer = request(connection.store.clone()).await;
        let region = self.named_region.lock().clone();
        if answer.is_ok() || region.is_none() || region == connection.access.region {
            return answer;
        }
        *connection = self.connect(Access { region, ..connection.access.clone() })?;
        request(connection.store.clone()).await
    }

    /// Azure tells an anonymous client that a private container does not exist, or answers 409.
    fn may_be_private(&self, code: Code) -> bool {
        match code {
            Code::NotFound => !self.has_answered.load(Ordering::Relaxed),
            _ => matches!(code, Code::PermissionDenied | Code::FailedPrecondition),
        }
    }

    fn connect(&self, access: Access) -> Result<Connection> {
        Ok(Connection { store: (self.build)(&access)?, access })
    }
}
