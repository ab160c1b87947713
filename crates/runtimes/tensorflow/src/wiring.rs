//! Decides whether a graph's tensors can enter and leave it on a GPU, and rewires it so that they do.
//!
//! A session takes its feeds from the host's pageable memory, and copies them only once the GPU has
//! done all that was queued before. So each input's placeholder becomes a [`LEND`] node, and each
//! output gets a [`KEEP`] node. The session stays, and with it all that a graph may need of one.
//!
//! A model is wired for all its runs or none, since TensorFlow compiles a graph, with a copy of its
//! constants, for each way in which it is fed and fetched.

use std::collections::BTreeMap;

use infermux_gpu::{Feed, Gpu};
use infermux_model::{Error, Result};
use infermux_tensor::Tensor;
use infermux_wire::inference::ModelConfig;
use infermux_wire::tensorflow::{ConfigProto, DataType, RunOptions};
use prost::Message;
use prost::encoding::message;

use crate::edit::{self, Attribute, NODE, Node};
use crate::ffi::{Api, KEEP, Kernels, LEND, Session, Wires};
use crate::reach::{Graph, node_name};

/// The placeholder through which a run tells the kernels which one it is.
const TICKET: &str = "infermux/ticket";
/// Each tensor's copy is waited for in turn, whereas TensorFlow queues its own together.
const MAX_TENSORS: usize = 16;

pub struct Wiring<'a> {
    api: &'static Api,
    kernels: &'static Kernels,
    gpu: &'static Gpu,
    config: &'a ModelConfig,
}

/// One signature's tensors, by the graph's names for them.
pub struct Ends {
    pub inputs: Vec<(String, DataType)>,
    pub outputs: Vec<(String, DataType)>,
}

pub struct Plan<'a> {
    wiring: &'a Wiring<'a>,
    /// By the name of the node.
    lent: BTreeMap<String, DataType>,
    /// By the name of the tensor.
    kept: BTreeMap<String, DataType>,
}

impl<'a> Wiring<'a> {
    pub fn new(
        api: &'static Api,
        gpu: usize,
        config: &'a ModelConfig,
        session: &ConfigProto,
    ) -> Result<Self> {
        if session.gpu_options.as_ref().is_some_and(|options| !options.visible_device_list.is_empty()) {
            return Err(Error::invalid("visible_device_list renumbers TensorFlow's GPUs"));
        }
        if std::env::var_os("TF_SYNC_ON_FINISH").is_some() {
            return Err(Error::invalid(
                "TF_SYNC_ON_FINISH is set, so a run may return before the GPU is done",
            ));
        }
        let wiring =
            Self { api, kernels: Kernels::register(api)?, gpu: infermux_gpu::gpu(gpu as i64)?, config };
        wiring.self_test(session).map(|()| wiring)
    }

    /// Runs a graph that negates two numbers, to check that our kernels work with this TensorFlow.
    fn self_test(&self, config: &ConfigProto) -> Result<()> {
        let node = |name: &str, op: &str, type_key: &str| Node {
            name: name.into(),
            op: op.into(),
            attr: [(type_key.into(), Attribute { dtype: DataType::DtFloat as i32 })].into(),
            ..Node::on(self.gpu.id())
        };
        let mut graph = Vec::new();
        message::encode(NODE, &node("x", "Placeholder", "dtype"), &mut graph);
        message::encode(NODE, &Node { input: vec!["x".into()], ..node("y", "Neg", "T") }, &mut graph);
        let [lent, kept] = ["x", "y"].map(|name| [(name.into(), DataType::DtFloat)].into());
        let plan = Plan { wiring: self, lent, kept };
        let session = Session::from_graph_def(self.api, &plan.apply(&graph, &[])?, config)?;
        // It skips a card that is old or small, and would take one card's addresses for another's.
        if infermux_gpu::visible()?.last() >= Some(&session.gpu_count()?) {
            return Err(Error::invalid("TensorFlow leaves out a GPU, and may number the rest otherwise")
                .with_hint("leave it out of CUDA_VISIBLE_DEVICES too"));
        }
        let x =
            Tensor::from_slice(&[2], &[3f32, -7.0]).map_err(|error| Error::internal(error.to_string()))?;
        let (feeds, fetches) = ([(session.port("x")?, &x)], [(session.port("y")?, false)]);
        let y = plan.connect(&session)?.run(&session, &feeds, fetches.into_iter(), &RunOptions::default());
        match y.map_err(|error| error.prefixed("a trial on the GPU failed: "))?[0].values::<f32>() {
            Some(values) if *values == [-3.0, 7.0] => Ok(()),
            _ => Err(Error::internal("a trial on the GPU gave a wrong answer")),
        }
    }

    /// Fails with the reason why the graph is to be left as it is.
    pub fn plan(&self, graph: &Graph, signatures: &[Ends]) -> Result<Plan<'_>> {
        let mut plan = Plan { wiring: self, lent: BTreeMap::new(), kept: BTreeMap::new() };
        let is_wired = |(_, dtype): &&(String, DataType)| dtype.layout().is_some_and(Wires::carry);
        for Ends { inputs, outputs } in signatures {
            let [feeds, fetches] =
                [inputs, outputs].map(|ends| ends.iter().map(|(name, _)| &name[..]).collect::<Vec<_>>());
            // A variable takes over the memory that it is assigned, and may change what it gave out.
            if graph.traits(&feeds, &fetches).stateful {
                return Err(Error::invalid("the graph keeps state"));
            }
            for (name, dtype) in inputs.iter().filter(is_wired) {
                if graph.op_of(node_name(name)) != Some("Placeholder") {
                    return Err(Error::invalid(format!("input '{name}' is not a plain placeholder")));
                }
                plan.lent.insert(node_name(name).to_owned(), *dtype);
            }
            plan.kept.extend(outputs.iter().filter(is_wired).cloned());
            let on_cpu =
                graph.ops_between(&feeds, &fetches).into_iter().filter(|op| !self.api.runs_on_gpus(op));
            let count = inputs.iter().chain(outputs).filter(is_wired).count();
            let doubt = match on_cpu.min() {
                Some(op) => Some(format!("{op} runs only on the CPU")),
                None => (count > MAX_TENSORS).then(|| format!("a signature has over {MAX_TENSORS} tensors")),
            };
            if let Some(doubt) = doubt.filter(|_| !is_asked_for(self.config)) {
                return Err(Error::invalid(doubt).with_hint(
                    "the gpu_execution_accelerator \"gpu_io\" keeps them on the GPU all the same",
                ));
            }
        }
        if plan.lent.is_empty() && plan.kept.is_empty() {
            return Err(Error::invalid("TensorFlow keeps int32 and strings there"));
        }
        Ok(plan)
    }
}

/// Whether the configuration asks for wiring, with Triton's `gpu_io`.
pub fn is_asked_for(config: &ModelConfig) -> bool {
    let accelerators = config.optimization.iter().flat_map(|it| &it.execution_accelerators);
    accelerators.flat_map(|it| &it.gpu_execution_accelerator).any(|it| it.name == "gpu_io")
}

impl Plan<'_> {
    /// Rewires the graphs at `path`. TensorFlow refuses the result if a signature gave a wrong type.
    pub fn apply(&self, bytes: &[u8], path: &[u32]) -> Result<Vec<u8>> {
        let gpu = self.wiring.gpu.id();
        let typed = |op: &str, dtype: DataType| Node {
            op: op.into(),
            attr: [("dtype".into(), Attribute { dtype: dtype as i32 })].into(),
            ..Node::on(gpu)
        };
        let mut added = Vec::new();
        let ticket =
            Node { name: TICKET.into(), device: String::new(), ..typed("Placeholder", DataType::DtInt64) };
        message::encode(NODE, &ticket, &mut added);
        for (name, (tensor, &dtype)) in self.keepers().zip(&self.kept) {
            // The optimiser inlines a stateful function only if nothing reads its call, or something
            // waits for it. It would drop such an edge from a node that reads the call too.
            let (after, input) = (format!("{name}/after"), vec![format!("^{}", node_name(tensor))]);
            let wait = Node { name: after.clone(), op: "NoOp".into(), input, ..Node::on(gpu) };
            message::encode(NODE, &wait, &mut added);
            let input = vec![TICKET.into(), tensor.clone(), format!("^{after}")];
            message::encode(NODE, &Node { name, input, ..typed(KEEP, dtype) }, &mut added);
        }
        // It goes first, since control inputs must come last.
        let input = Node { input: vec![TICKET.into()], ..Node::default() }.encode_to_vec();
        let lend = |bytes: &[u8]| {
            let node = Node::read(bytes)?;
            match self.lent.get(&node.name) {
                None => Ok(bytes.to_vec()),
                Some(_) if node.asks_for_the_cpu() => {
                    Err(Error::invalid(format!("the graph puts input '{}' on the CPU", node.name)))
                }
                Some(&dtype) => Ok([&input, bytes, &typed(LEND, dtype).encode_to_vec()].concat()),
            }
        };
        edit::rewrite(bytes, path, &|graph| {
            let mut graph = edit::rewrite(graph, &[NODE], &lend)?;
            graph.extend_from_slice(&added);
            Ok(graph)
        })
    }

    /// `session` has the graph that [`apply`](Self::apply) gave.
    pub fn connect(&self, session: &Session) -> Result<Wires> {
        let Wiring { kernels, gpu, config, .. } = *self.wiring;
        let lent = self.lent.keys().map(|node| Ok((session.port(node)?, node.clone())));
        let kept =
            self.kept.keys().zip(self.keepers()).map(|(tensor, node)| Ok((session.port(tensor)?, node)));
        let (lent, kept) = (lent.collect::<Result<_>>()?, kept.collect::<Result<_>>()?);
        Wires::new(kernels, Feed::new(gpu, config), session.port(TICKET)?, lent, kept)
    }

    fn keepers(&self) -> impl Iterator<Item = String> {
        (0..self.kept.len()).map(|index| format!("infermux/keep_{index}"))
    }
}
