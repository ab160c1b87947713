//! A graph and the session that runs it.

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use infermux_model::{Error, Result};
use infermux_tensor::Tensor;
use infermux_wire::tensorflow::{ConfigProto, DataType, RunOptions};
use prost::Message;

use super::api::{Api, Buffer, Handle, Output, c_string};
use super::tensor::Tensors;

pub struct Session {
    api: &'static Api,
    graph: Handle,
    /// Null until the graph has loaded.
    session: Handle,
}

// SAFETY: TensorFlow's graphs and sessions do their own locking.
unsafe impl Send for Session {}
// SAFETY: as above; concurrent runs are what a session is for.
unsafe impl Sync for Session {}

/// A tensor of one session's graph, which can be fed or fetched.
#[derive(Clone, Copy, PartialEq)]
pub struct Port {
    output: Output,
    graph: Handle,
    pub dtype: DataType,
}

// SAFETY: its pointers are followed only by the session that made it.
unsafe impl Send for Port {}
// SAFETY: as above.
unsafe impl Sync for Port {}

impl Session {
    /// Loads the graph with `tags`, restores its variables and runs its initialiser. Also returns
    /// the serialised `MetaGraphDef`.
    pub fn from_saved_model(
        api: &'static Api,
        folder: &Path,
        tags: &[String],
        config: &ConfigProto,
    ) -> Result<(Self, Vec<u8>)> {
        let folder = c_string(folder.as_os_str().as_bytes())?;
        let tags = tags.iter().map(|tag| c_string(tag.as_bytes())).collect::<Result<Vec<CString>>>()?;
        let tags: Vec<*const c_char> = tags.iter().map(|tag| tag.as_ptr()).collect();
        let mut meta_graph = Vec::new();
        // SAFETY: the strings outlive the call, and the buffer is copied before it is deleted.
        let session = Self::empty(api).start(config, |graph, options, status| unsafe {
            let buffer = (api.TF_NewBuffer)();
            let (folder, count) = (folder.as_ptr(), tags.len() as c_int);
            let load = api.TF_LoadSessionFromSavedModel;
            let session = load(options, ptr::null(), folder, tags.as_ptr(), count, graph, buffer, status);
            meta_graph = (*buffer).bytes().to_vec();
            (api.TF_DeleteBuffer)(buffer);
            session
        })?;
        Ok((session, meta_graph))
    }

    pub fn from_graph_def(api: &'static Api, graph_def: &[u8], config: &ConfigProto) -> Result<Self> {
        let empty = Self::empty(api);
        // SAFETY: the graph is live, and the buffer and options outlive the call.
        api.checked(|status| unsafe {
            let options = (api.TF_NewImportGraphDefOptions)();
            (api.TF_GraphImportGraphDef)(empty.graph, &Buffer::lend(graph_def), options, status);
            (api.TF_DeleteImportGraphDefOptions)(options);
        })?;
        // SAFETY: `start` passes live handles.
        empty.start(config, |graph, options, status| unsafe { (api.TF_NewSession)(graph, options, status) })
    }

    fn empty(api: &'static Api) -> Self {
        // SAFETY: it takes no arguments.
        Self { api, graph: unsafe { (api.TF_NewGraph)() }, session: ptr::null_mut() }
    }

    /// `create` is given the graph, the session options and a status, and returns the session.
    fn start(
        mut self,
        config: &ConfigProto,
        create: impl FnOnce(Handle, Handle, Handle) -> Handle,
    ) -> Result<Self> {
        let (api, config) = (self.api, config.encode_to_vec());
        // SAFETY: the options live from here to their deletion.
        unsafe {
            let options = (api.TF_NewSessionOptions)();
            let created = api
                .checked(|status| (api.TF_SetConfig)(options, config.as_ptr(), config.len(), status))
                .and_then(|()| api.checked(|status| self.session = create(self.graph, options, status)));
            (api.TF_DeleteSessionOptions)(options);
            created.map(|()| self)
        }
    }

    pub fn gpu_count(&self) -> Result<usize> {
        let api = self.api;
        // SAFETY: the session is live. The list is ours even after a failure, and owns its strings.
        api.checked(|status| unsafe {
            let list = (api.TF_SessionListDevices)(self.session, status);
            let kinds =
                (0..(api.TF_DeviceListCount)(list)).map(|at| (api.TF_DeviceListType)(list, at, status));
            let count = kinds.filter(|&kind| !kind.is_null() && CStr::from_ptr(kind) == c"GPU").count();
            (api.TF_DeleteDeviceList)(list);
            count
        })
    }

    /// Finds the tensor called `node` or `node:index`.
    pub fn port(&self, name: &str) -> Result<Port> {
        self.find(name).ok_or_else(|| Error::invalid(format!("the graph has no tensor called '{name}'")))
    }

    fn find(&self, name: &str) -> Option<Port> {
        let (node, index) = match name.rsplit_once(':') {
            Some((node, index)) => (node, index.parse().ok()?),
            None => (name, 0),
        };
        let (api, node) = (self.api, CString::new(node).ok()?);
        // SAFETY: the graph is live, and the operation and index are checked before they are used.
        unsafe {
            let operation = (api.TF_GraphOperationByName)(self.graph, node.as_ptr());
            if operation.is_null() || !(0..(api.TF_OperationNumOutputs)(operation)).contains(&index) {
                return None;
            }
            let output = Output { operation, index };
            let dtype = DataType::dereferenced((api.TF_OperationOutputType)(output));
            Some(Port { output, graph: self.graph, dtype })
        }
    }

    /// The shape that the graph infers for `port`, if it knows the rank.
    pub fn dims(&self, port: Port) -> Option<Vec<i64>> {
        let (api, output) = (self.api, self.own(port).ok()?);
        // SAFETY: the port is of this graph.
        let rank =
            api.checked(|status| unsafe { (api.TF_GraphGetTensorNumDims)(self.graph, output, status) });
        let mut dims = vec![0; usize::try_from(rank.ok()?).ok()?];
        // SAFETY: as above, and `dims` is as long as the call is told.
        let filled = api.checked(|status| unsafe {
            (api.TF_GraphGetTensorShape)(self.graph, output, dims.as_mut_ptr(), dims.len() as c_int, status);
        });
        filled.ok().map(|()| dims)
    }

    /// `targets` name nodes that are run for their effect.
    pub fn run(
        &self,
        feeds: &[(Port, &Tensor)],
        fetches: &[Port],
        targets: &[&CStr],
        options: &RunOptions,
    ) -> Result<Vec<Tensor>> {
        self.run_with(feeds, fetches, targets, options, false)
    }

    /// For fetches whose ops keep nothing past the run, as [`crate::reach::Traits`] tells.
    pub fn run_stateless(
        &self,
        feeds: &[(Port, &Tensor)],
        fetches: &[Port],
        options: &RunOptions,
    ) -> Result<Vec<Tensor>> {
        self.run_with(feeds, fetches, &[], options, true)
    }

    fn run_with(
        &self,
        feeds: &[(Port, &Tensor)],
        fetches: &[Port],
        targets: &[&CStr],
        options: &RunOptions,
        is_stateless: bool,
    ) -> Result<Vec<Tensor>> {
        let api = self.api;
        // SAFETY: the graph is live.
        let find = |name: &&CStr| unsafe { (api.TF_GraphOperationByName)(self.graph, name.as_ptr()) };
        let targets: Vec<Handle> = targets.iter().map(find).collect();
        if targets.contains(&ptr::null_mut()) {
            return Err(Error::internal("the graph has no such node to run"));
        }
        let mut inputs = Tensors::nulls(api, feeds.len());
        let mut ports = Vec::with_capacity(feeds.len() + fetches.len());
        for (index, &(port, tensor)) in feeds.iter().enumerate() {
            if is_stateless && port.dtype == DataType::DtString {
                // SAFETY: the graph keeps nothing, and its outputs are copied before the feeds are let go.
                unsafe { inputs.lend_strings(index, tensor)? };
            } else {
                inputs.write(index, tensor, port.dtype)?;
            }
            ports.push(self.own(port)?);
        }
        for &port in fetches {
            ports.push(self.own(port)?);
        }
        let (fed, fetched) = ports.split_at(feeds.len());
        let mut outputs = Tensors::nulls(api, fetches.len());
        let options = options.encode_to_vec();
        // SAFETY: the ports and targets are of this graph, and each array is as long as the count beside it.
        api.checked(|status| unsafe {
            (api.TF_SessionRun)(
                self.session,
                &Buffer::lend(&options),
                fed.as_ptr(),
                inputs.handles.as_ptr(),
                fed.len() as c_int,
                fetched.as_ptr(),
                outputs.handles.as_mut_ptr(),
                fetched.len() as c_int,
                targets.as_ptr(),
                targets.len() as c_int,
                ptr::null_mut(),
                status,
            );
        })?;
        (0..fetches.len()).map(|index| outputs.read(index)).collect()
    }

    fn own(&self, port: Port) -> Result<Output> {
        (port.graph == self.graph)
            .then_some(port.output)
            .ok_or_else(|| Error::internal("a tensor of another graph"))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let api = self.api;
        // SAFETY: no run can be in progress, and nothing uses the handles again.
        unsafe {
            if !self.session.is_null() {
                // The session is freed whatever closing it reports.
                let _ = api.checked(|status| (api.TF_CloseSession)(self.session, status));
                let _ = api.checked(|status| (api.TF_DeleteSession)(self.session, status));
            }
            (api.TF_DeleteGraph)(self.graph);
        }
    }
}
