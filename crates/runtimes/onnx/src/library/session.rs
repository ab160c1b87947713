//! One loaded model in ONNX Runtime.

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use infermux_model::{BatchExecutor, Call, Error, Result, RunContext, TensorSpec};
use infermux_system::environment;
use infermux_tensor::{DataType, Name, NamedTensor};
use ort::sys::{
    ExecutionMode, GraphOptimizationLevel, OrtRunOptions, OrtSession, OrtSessionOptions, OrtValue,
};
use smallvec::SmallVec;

use super::Library;
use super::allocator::Habits;
use super::handle::{Failure, Handle};
use crate::graph::Graph;
use crate::settings::{Optimization, Settings};
use crate::{allocations, cost, run_error};

type Few<T> = SmallVec<[T; 4]>;

#[derive(Clone)]
pub(super) struct Port {
    pub name: Name,
    pub terminated_name: CString,
    pub datatype: DataType,
    /// An output that no node computes may lie in the memory of an input or of the session.
    pub is_computed: bool,
}

pub(super) struct Session {
    pub library: &'static Library,
    pub session: Handle<OrtSession>,
    /// For runs that nothing will stop.
    run_options: Arc<Handle<OrtRunOptions>>,
    shrink_arenas: Option<CString>,
    habits: Habits,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    fixed_cost: bool,
    shares_pool: bool,
    coupling: Option<String>,
}

impl Library {
    pub fn load(&'static self, graph: Graph, settings: &Settings) -> Result<Box<dyn BatchExecutor>> {
        let path = graph.path.clone();
        Ok(Box::new(self.session(graph, settings, None).map_err(|failure| load_error(failure, &path))?))
    }

    pub(super) fn session(
        &'static self,
        graph: Graph,
        settings: &Settings,
        gpu: Option<usize>,
    ) -> Result<Session, Failure> {
        let Graph { path, body, signature, repaired, .. } = graph;
        let port = |spec: &TensorSpec| {
            let is_computed = body.node.iter().any(|node| node.output.iter().any(|name| *name == spec.name));
            let terminated_name = CString::new(spec.name.as_str())?;
            Ok(Port { name: spec.name.clone(), terminated_name, datatype: spec.datatype, is_computed })
        };
        let inputs = signature.inputs.iter().map(port).collect::<Result<_, Failure>>()?;
        let outputs = signature.outputs.iter().map(port).collect::<Result<_, Failure>>()?;
        let coupling = crate::coupling::find(&body, &signature);
        let fixed_cost = cost::is_fixed(&body, &signature);
        let habits = Habits::new(settings, allocations::headroom(&body, &signature, settings.threads()));
        // The library reads the file itself, so our copy of the weights goes first.
        drop(body);
        let session =
            self.open_session(&path, repaired.as_deref(), settings, gpu, habits.suit_a_pattern(fixed_cost))?;
        let shrink_arenas = settings.shrink_arenas.as_deref().map(CString::new).transpose()?;
        Ok(Session {
            library: self,
            session,
            run_options: Arc::new(self.run_options(shrink_arenas.as_deref())?),
            shrink_arenas,
            habits,
            inputs,
            outputs,
            fixed_cost,
            shares_pool: !settings.has_own_threads(),
            coupling,
        })
    }

    fn open_session(
        &self,
        path: &Path,
        repaired: Option<&[u8]>,
        settings: &Settings,
        gpu: Option<usize>,
        suits_pattern: bool,
    ) -> Result<Handle<OrtSession>, Failure> {
        let (api, options) = (self.api, self.session_options(settings, gpu.is_some(), suits_pattern)?);
        gpu.map_or(Ok(()), |gpu| self.add_providers(&options, &settings.providers, gpu))?;
        let folder = CString::new(path.parent().unwrap_or(path).as_os_str().as_bytes())?;
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the environment, paths, bytes and options are held for the call, and not used after it.
        unsafe {
            let (environment, options) = (self.environment.get(), options.get());
            let Some(bytes) = repaired else {
                return api.create(api.ReleaseSession, |out| {
                    (api.CreateSession)(environment, path.as_ptr(), options, out)
                });
            };
            let key = c"session.model_external_initializers_file_folder_path";
            api.check((api.AddSessionConfigEntry)(options, key.as_ptr(), folder.as_ptr()))?;
            api.create(api.ReleaseSession, |out| {
                (api.CreateSessionFromArray)(environment, bytes.as_ptr().cast(), bytes.len(), options, out)
            })
        }
    }

    fn session_options(
        &self,
        settings: &Settings,
        on_gpu: bool,
        suits_pattern: bool,
    ) -> Result<Handle<OrtSessionOptions>, Failure> {
        let api = self.api;
        let level = match settings.optimization {
            Optimization::Off => GraphOptimizationLevel::ORT_DISABLE_ALL,
            Optimization::Basic => GraphOptimizationLevel::ORT_ENABLE_BASIC,
            Optimization::Extended => GraphOptimizationLevel::ORT_ENABLE_EXTENDED,
            Optimization::All => GraphOptimizationLevel::ORT_ENABLE_ALL,
        };
        // Left at 0, the library would count the host's cores and not this container's.
        let threads = |count: u16| if count == 0 { environment::cores() as i32 } else { count.into() };
        // SAFETY: the options are new and unshared, and the library copies the strings.
        unsafe {
            let owned = api.create(api.ReleaseSessionOptions, |out| (api.CreateSessionOptions)(out))?;
            let options = owned.get();
            let set = |key: &CStr, value: &CStr| {
                api.check((api.AddSessionConfigEntry)(options, key.as_ptr(), value.as_ptr()))
            };
            api.check((api.SetSessionGraphOptimizationLevel)(options, level))?;
            if settings.has_own_threads() {
                api.check((api.SetIntraOpNumThreads)(options, threads(settings.intra_op_threads)))?;
                api.check((api.SetInterOpNumThreads)(options, threads(settings.inter_op_threads)))?;
                set(c"session.intra_op.allow_spinning", c"0")?;
                set(c"session.inter_op.allow_spinning", c"0")?;
            } else {
                api.check((api.DisablePerSessionThreads)(options))?;
            }
            // A graph that is all on the CPU has one stream, so this would only move its nodes, still in
            // order, to a thread whose allocations no meter sees.
            if settings.parallel && on_gpu {
                api.check((api.SetSessionExecutionMode)(options, ExecutionMode::ORT_PARALLEL))?;
            }
            api.check((api.DisableCpuMemArena)(options))?;
            set(c"session.use_env_allocators", c"1")?;
            if settings.no_memory_pattern || !(suits_pattern || on_gpu) {
                api.check((api.DisableMemPattern)(options))?;
            }
            if on_gpu {
                // Its CUDA kernel checks no index, so one request's bad token would end CUDA for all.
                set(c"optimization.disable_specified_optimizers", c"EmbedLayerNormFusion")?;
            }
            for (key, value) in &settings.session_entries {
                set(&CString::new(key.as_str())?, &CString::new(value.as_str())?)?;
            }
            for library in &settings.op_libraries {
                let path = CString::new(library.as_os_str().as_bytes())?;
                api.check((api.RegisterCustomOpsLibrary_V2)(options, path.as_ptr())).map_err(|failure| {
                    let name = library.file_name().unwrap_or_default().to_string_lossy();
                    let cause = failure.message.replace(&*library.to_string_lossy(), &name);
                    Failure { message: format!("'{name}' in `model_operations` cannot be used: {cause}") }
                })?;
            }
            Ok(owned)
        }
    }

    fn run_options(&self, shrink_arenas: Option<&CStr>) -> Result<Handle<OrtRunOptions>, Failure> {
        let api = self.api;
        // SAFETY: the options are new and unshared, and the library copies the strings.
        unsafe {
            let options = api.create(api.ReleaseRunOptions, |out| (api.CreateRunOptions)(out))?;
            if let Some(devices) = shrink_arenas {
                let key = c"memory.enable_memory_arena_shrinkage";
                api.check((api.AddRunConfigEntry)(options.get(), key.as_ptr(), devices.as_ptr()))?;
            }
            Ok(options)
        }
    }
}

pub(super) fn load_error(Failure { message }: Failure, path: &Path) -> Error {
    let folder = path.parent().map(|path| format!("{}/", path.display())).unwrap_or_default();
    let cause = if folder.len() > 2 { message.replace(&folder, "") } else { message };
    Error::invalid(format!("ONNX Runtime cannot load this model: {cause}"))
}

impl Session {
    /// Another session of the same model.
    pub fn again(
        &self,
        path: &Path,
        repaired: Option<&[u8]>,
        settings: &Settings,
        gpu: Option<usize>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            session: self.library.open_session(
                path,
                repaired,
                settings,
                gpu,
                self.habits.suit_a_pattern(self.fixed_cost),
            )?,
            run_options: Arc::clone(&self.run_options),
            shrink_arenas: self.shrink_arenas.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            coupling: self.coupling.clone(),
            ..*self
        })
    }

    /// Gives `run` the options for one call of the library's, which `context` can then stop and meter.
    pub fn under<T>(
        &self,
        context: RunContext<'_>,
        inputs: &[NamedTensor],
        run: impl FnOnce(*const OrtRunOptions) -> T,
    ) -> Result<T, Failure> {
        if !context.can_be_stopped() {
            return Ok(self.habits.during(inputs, || run(self.run_options.get())));
        }
        let options = Arc::new(self.library.run_options(self.shrink_arenas.as_deref())?);
        let (api, shared) = (self.library.api, Arc::clone(&options));
        // SAFETY: the options are held, and this call is made to be used while they are in a run.
        context.on_stop(move || drop(unsafe { api.check((api.RunOptionsSetTerminate)(shared.get())) }));
        Ok(self.habits.during(inputs, || run(options.get())))
    }

    fn evaluate(&self, call: &Call<'_>) -> Result<Vec<NamedTensor>, Failure> {
        let api = self.library.api;
        let (mut names, mut inputs) = (Few::<*const c_char>::new(), Few::new());
        for port in &self.inputs {
            if let Some(input) = call.inputs.iter().find(|input| input.name == port.name) {
                names.push(port.terminated_name.as_ptr());
                inputs.push(self.library.input(&input.tensor)?);
            }
        }
        let values: Few<*const OrtValue> =
            inputs.iter().map(|input| input.value.get().cast_const()).collect();
        let wanted: Few<&Port> =
            self.outputs.iter().filter(|port| call.outputs.contains(&port.name)).collect();
        let wanted_names: Few<*const c_char> =
            wanted.iter().map(|port| port.terminated_name.as_ptr()).collect();
        let mut results: Few<*mut OrtValue> = SmallVec::from_elem(ptr::null_mut(), wanted.len());
        // SAFETY: each list has the length given and outlives the call. A session may be run from
        // many threads at once, and only reads its options and inputs. The results become ours.
        let results: Few<Handle<OrtValue>> = unsafe {
            api.check(self.under(call.context, call.inputs, |options| {
                (api.Run)(
                    self.session.get(),
                    options,
                    names.as_ptr(),
                    values.as_ptr(),
                    values.len(),
                    wanted_names.as_ptr(),
                    wanted_names.len(),
                    results.as_mut_ptr(),
                )
            })?)?;
            results.iter().map(|&result| Handle::new(result, api.ReleaseValue)).collect()
        };
        let outputs = wanted.iter().zip(results).map(|(port, result)| {
            let tensor = self.library.output(result, port.datatype, port.is_computed)?;
            Ok(NamedTensor::new(port.name.clone(), tensor))
        });
        outputs.collect()
    }
}

impl BatchExecutor for Session {
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        if self.shares_pool && call.context.can_be_stopped() {
            self.library.park_pool_if_crowded();
        }
        self.evaluate(&call).map_err(|failure| run_error(failure.message))
    }

    fn couples_rows_by(&self) -> Option<&str> {
        self.coupling.as_deref()
    }

    fn takes_pieces(&self) -> bool {
        self.shares_pool
    }

    fn has_fixed_cost(&self, _signature: usize) -> bool {
        self.fixed_cost
    }
}
