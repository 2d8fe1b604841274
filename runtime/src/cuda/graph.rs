//! Launches a batch as one CUDA graph, which costs the host about as much as a single kernel does.
//!
//! A graph stores its kernels' arguments. When they change, the graph is updated, which does not
//! affect its launches that are already enqueued. Keeping a graph for each set of arguments does not
//! pay: a GPU takes microseconds longer to start one of several updated graphs than the same one again.

use std::collections::VecDeque;

use halocline_core::diagnostic::Result;
use itertools::izip;

use super::{driver::*, kernel};
use crate::backend::Batch;

/// The most graphs that one set of kernels keeps, for different streams and sequences of launches.
const MAX_GRAPHS: usize = 16;

/// The graphs of one set of kernels, the most recently used first. Their context must be current
/// whenever they are used or dropped.
#[derive(Default)]
pub struct Graphs(VecDeque<Graph>);

struct Graph {
    /// The stream that the graph is launched on. CUDA serialises the launches of one graph, so each
    /// stream gets its own.
    stream: Handle,
    /// The launches and arguments that the graph currently holds.
    batch: Batch,
    template: Handle,
    executable: Handle,
    nodes: Vec<Handle>,
}

impl Graphs {
    /// Enqueues `batch` on `stream` as one graph, reusing a cached graph if possible.
    ///
    /// # Safety
    /// As for [`crate::Backend::submit`]. `functions` must be the handles of the batch's kernels.
    pub unsafe fn launch(
        &mut self,
        functions: &[Handle],
        batch: &Batch,
        stream: Handle,
    ) -> Result<()> {
        let is_alike =
            |graph: &Graph| graph.stream == stream && graph.batch.launches == batch.launches;
        let alike = self.0.iter().position(is_alike);
        let graph = match alike.and_then(|position| self.0.remove(position)) {
            Some(graph) => graph.updated(functions, batch)?,
            None => in_relaxed_capture_mode(|| {
                self.0.truncate(MAX_GRAPHS - 1);
                Graph::new(functions, batch, stream)
            })?,
        };
        // SAFETY: guaranteed by the caller, and the graph holds just this batch.
        let status = unsafe { cuGraphLaunch(graph.executable, stream) };
        self.0.push_front(graph);
        status.check("launch a graph")
    }
}

impl Graph {
    /// Builds and instantiates a graph that is a linear chain of the batch's launches.
    fn new(functions: &[Handle], batch: &Batch, stream: Handle) -> Result<Self> {
        const ACTION: &str = "build a graph";
        // SAFETY: creating an empty graph has no preconditions.
        let template = ask(ACTION, |graph| unsafe { cuGraphCreate(graph, 0) })?;
        let mut graph = Self {
            stream,
            batch: batch.clone(),
            template,
            executable: 0,
            nodes: Vec::new(),
        };
        for (number, extent, words) in batch.iter() {
            kernel::describe((functions[number], extent, words), |launch| {
                let before = &graph.nodes[graph.nodes.len().saturating_sub(1)..];
                let after = before.first().map_or(std::ptr::null(), std::ptr::from_ref);
                // SAFETY: the graph is ours, and the driver copies the arguments.
                let add = |node| unsafe {
                    cuGraphAddKernelNode(node, template, after, before.len(), launch)
                };
                ask(ACTION, add).map(|node| graph.nodes.push(node))
            })?;
        }
        // SAFETY: the graph is ours.
        graph.executable = ask(ACTION, |made| unsafe {
            cuGraphInstantiateWithFlags(made, template, 0)
        })?;
        Ok(graph)
    }

    /// Updates the graph's nodes to the arguments of `batch`. If that fails partway, the graph is
    /// dropped.
    fn updated(mut self, functions: &[Handle], batch: &Batch) -> Result<Self> {
        for (&node, old, (number, extent, words)) in
            izip!(&self.nodes, self.batch.iter(), batch.iter())
        {
            if old.2 != words {
                kernel::describe((functions[number], extent, words), |launch| {
                    // SAFETY: the node is this graph's, and the driver copies the arguments.
                    unsafe { cuGraphExecKernelNodeSetParams(self.executable, node, launch) }
                        .check("update a graph")
                })?;
            }
        }
        self.batch.words.copy_from_slice(&batch.words);
        Ok(self)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: both are ours. The driver keeps a graph until its queued launches are done.
        unsafe {
            if self.executable != 0 {
                let _ = cuGraphExecDestroy(self.executable);
            }
            let _ = cuGraphDestroy(self.template);
        }
    }
}
