//! Launches a batch as one CUDA graph, which costs the host about as much as a single kernel does.
//!
//! A graph holds its kernels' arguments. A model calls a stencil on a few sets of arrays in turn, so each
//! set keeps a graph. Beyond [`MAX_GRAPHS`], the one unused the longest gets the new arguments, which
//! changes no launch of it that is already queued.

use std::collections::VecDeque;

use halocline_core::diagnostic::Result;
use itertools::izip;

use super::{driver::*, kernel};
use crate::backend::Batch;

const MAX_GRAPHS: usize = 16;

/// The graphs of one set of kernels, the most recently used first. Their context must be current
/// whenever they are used or dropped.
#[derive(Default)]
pub struct Graphs(VecDeque<Graph>);

struct Graph {
    /// Launches of one graph wait for each other, so each stream has its own.
    stream: Handle,
    /// What it launches now.
    batch: Batch,
    template: Handle,
    executable: Handle,
    nodes: Vec<Handle>,
}

impl Graphs {
    /// Puts all of `batch` in `stream`.
    ///
    /// # Safety
    /// As for [`crate::Backend::submit`], with the `functions` of its kernels.
    pub unsafe fn launch(
        &mut self,
        functions: &[Handle],
        batch: &Batch,
        stream: Handle,
    ) -> Result<()> {
        let is_alike =
            |graph: &Graph| graph.stream == stream && graph.batch.launches == batch.launches;
        let is_same = |graph: &Graph| graph.batch.words == batch.words && is_alike(graph);
        let same = self.0.iter().position(is_same);
        let stale = || {
            self.0
                .iter()
                .rposition(is_alike)
                .filter(|_| self.0.len() == MAX_GRAPHS)
        };
        let graph = match same
            .or_else(stale)
            .and_then(|position| self.0.remove(position))
        {
            Some(graph) if same.is_some() => graph,
            Some(graph) => graph.updated(functions, batch)?,
            None => beside_captures(|| {
                self.0.truncate(MAX_GRAPHS - 1);
                Graph::new(functions, batch, stream)
            })?,
        };
        // SAFETY: the caller's promise, and the graph holds just this batch.
        let status = unsafe { cuGraphLaunch(graph.executable, stream) };
        self.0.push_front(graph);
        status.check("launch a graph")
    }
}

impl Graph {
    /// A chain with one node for each launch.
    fn new(functions: &[Handle], batch: &Batch, stream: Handle) -> Result<Self> {
        const ACTION: &str = "build a graph";
        // SAFETY: it only makes an empty graph.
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

    /// The same graph with the arguments of `batch`. If that fails halfway, the graph is dropped.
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
