//! Runs a graph that was rewired to take and leave its tensors on a GPU.
//!
//! The server makes the copies, through pinned memory and on separate streams, so one batch is
//! copied while TensorFlow computes another.

use std::ffi::{CStr, CString};
use std::ops::Range;

use infermux_gpu::Feed;
use infermux_model::{Error, Result};
use infermux_tensor::{DataType, Tensor, rows};
use infermux_wire::tensorflow::RunOptions;

use super::api::c_string;
use super::kernels::{Exchange, Kernels};
use super::session::{Port, Session};
use super::tensor::{Tensors, no_value};

pub struct Wires {
    kernels: &'static Kernels,
    feed: Feed,
    ticket: Port,
    lent: Nodes,
    kept: Nodes,
}

/// Our node for each tensor that has one.
struct Nodes(Vec<(Port, CString)>);

impl Nodes {
    fn new(nodes: Vec<(Port, String)>) -> Result<Self> {
        let nodes = nodes.into_iter().map(|(port, name)| Ok((port, c_string(name.as_bytes())?)));
        nodes.collect::<Result<_>>().map(Self)
    }

    fn of(&self, port: Port) -> Option<&CStr> {
        self.0.iter().find(|(other, _)| *other == port).map(|(_, node)| &node[..])
    }
}

impl Wires {
    /// TensorFlow's kernels for a GPU keep strings and int32 on the host.
    pub fn carry(datatype: DataType) -> bool {
        !matches!(datatype, DataType::Bytes | DataType::I32)
    }

    /// The nodes must be assigned to `feed`'s GPU.
    pub fn new(
        kernels: &'static Kernels,
        feed: Feed,
        ticket: Port,
        lent: Vec<(Port, String)>,
        kept: Vec<(Port, String)>,
    ) -> Result<Self> {
        Ok(Self { kernels, feed, ticket, lent: Nodes::new(lent)?, kept: Nodes::new(kept)? })
    }

    /// Joins rows where the graph will read them.
    pub fn gather(&self, parts: &[&Tensor]) -> Result<Tensor> {
        if parts.iter().all(|part| Self::carry(part.datatype())) {
            return self.feed.gather(parts);
        }
        let parts = parts.iter().map(|&part| on_host(part.clone())).collect::<Result<Vec<_>>>()?;
        rows::join(&parts.iter().collect::<Vec<_>>()).map_err(|error| Error::invalid(error.to_string()))
    }

    /// Feeds may be anywhere. Each fetch says whether it may be left on the GPU.
    pub fn run(
        &self,
        session: &Session,
        feeds: &[(Port, &Tensor)],
        fetches: impl Iterator<Item = (Port, bool)>,
        options: &RunOptions,
    ) -> Result<Vec<Tensor>> {
        let exchange = Exchange::open();
        let ticket = Tensor::from_slice(&[], &[exchange.ticket]);
        let mut fed = vec![(self.ticket, ticket.map_err(|error| Error::internal(error.to_string()))?)];
        let mut borrowed = Vec::new();
        for &(port, tensor) in feeds {
            match self.lent.of(port) {
                Some(node) => borrowed.extend(self.lend(&exchange, node, port, tensor)?),
                None => fed.push((port, on_host(tensor.clone())?)),
            }
        }
        let fed: Vec<_> = fed.iter().map(|(port, tensor)| (*port, tensor)).collect();
        let fetches: Vec<_> = fetches.map(|(port, may_stay)| (port, self.kept.of(port), may_stay)).collect();
        let fetched: Vec<_> = fetches.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect();
        let targets: Vec<_> = fetches.iter().filter_map(|it| it.1).collect();
        let outcome = session.run(&fed, &fetched, &targets, options);
        // A failed run leaves its kernels queued, and they may yet read a region that is about to be closed.
        // One that succeeds waits for them, however little it does.
        if outcome.is_err()
            && let Some(node) = feeds.iter().find_map(|&(port, _)| self.lent.of(port))
        {
            drop(session.run(&fed[..1], &[], &[node], &RunOptions::default()));
        }
        let mut fetched = outcome?.into_iter();
        let outputs = fetches.iter().map(|&(_, node, may_stay)| match node {
            Some(node) => self.adopt(&exchange, node, may_stay, &borrowed),
            None => fetched.next().ok_or_else(no_value),
        });
        outputs.collect()
    }

    /// Returns the addresses that the graph will read, unless the tensor is empty.
    fn lend(
        &self,
        exchange: &Exchange,
        node: &CStr,
        port: Port,
        tensor: &Tensor,
    ) -> Result<Option<Range<u64>>> {
        let tensor = self.feed.gather(&[tensor])?;
        let (address, mut lent) = (self.feed.address(&tensor)?, Tensors::nulls(self.kernels.api, 1));
        match address {
            // SAFETY: only numbers have an address, and it is aligned for any kernel.
            Some(address) => unsafe { lent.lend(0, &tensor, port.dtype, address)? },
            None => lent.write(0, &tensor, port.dtype)?,
        }
        exchange.lend(node, lent);
        Ok(address.map(|address| address..address + tensor.byte_size() as u64))
    }

    fn adopt(
        &self,
        exchange: &Exchange,
        node: &CStr,
        may_stay: bool,
        borrowed: &[Range<u64>],
    ) -> Result<Tensor> {
        let kept = exchange.kept(node).ok_or_else(no_value)?;
        let (dtype, shape, data) = kept.describe(0)?;
        if data.is_empty() {
            return kept.read(0);
        }
        let (datatype, address) = (dtype.layout().ok_or_else(no_value)?, data.addr() as u64);
        // SAFETY: the node ran on this GPU, and the run has ended. TensorFlow's allocators outlive its
        // sessions, and nothing computes in place in a tensor that `kept` shares.
        let tensor = unsafe { self.feed.adopt(datatype, &shape, address, kept)? };
        // An input that is passed on may lie in a client's region, which an output is about to overwrite.
        let is_input = borrowed.iter().any(|input| input.contains(&address));
        if may_stay && !is_input { Ok(tensor) } else { on_host(tensor) }
    }
}

fn on_host(mut tensor: Tensor) -> Result<Tensor> {
    tensor.move_to_host().map_err(|error| Error::internal(error.to_string()))?;
    Ok(tensor)
}
