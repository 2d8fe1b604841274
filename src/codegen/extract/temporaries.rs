//! Buffer assignment: temporaries whose lifetimes do not overlap share a buffer.

use std::collections::{BTreeSet, HashMap};

use halocline_core::plan::{Argument, Node, Slot};
use indexmap::IndexMap;
use itertools::Itertools;

/// When each temporary is in use. Time counts the nodes that use buffers, in the order of the text.
#[derive(Clone, Default)]
pub(super) struct Lifetimes {
    now: usize,
    /// The first and the last time of each temporary that is used.
    spans: IndexMap<usize, [usize; 2]>,
}

impl Lifetimes {
    pub fn now(&self) -> usize {
        self.now
    }

    /// Counts one node that uses these arguments.
    pub fn record(&mut self, arguments: impl IntoIterator<Item = Argument>) {
        for argument in arguments {
            if let Argument::Slot(Slot::Temporary(number)) = argument {
                self.spans.entry(number).or_insert([self.now; 2])[1] = self.now;
            }
        }
        self.now += 1;
    }

    /// Ends a loop that began at `start`, when there were so many `temporaries`. Those of them that it uses
    /// may carry values from trip to trip, and so live through all of it.
    pub fn span_loop(&mut self, start: usize, temporaries: usize) {
        for (&number, [first, last]) in &mut self.spans {
            if number < temporaries && *last >= start {
                (*first, *last) = (start.min(*first), self.now - 1);
            }
        }
    }

    /// Renumbers the temporaries in `body`, and returns the sizes of the buffers that remain.
    pub fn assign_buffers(self, sizes: &[usize], body: &mut [Node]) -> Vec<usize> {
        let (mut buffers, mut assigned) = (Vec::new(), HashMap::new());
        // The buffers that are free, each after its size; and those in use, each after its last time.
        let (mut free, mut busy) = (BTreeSet::new(), BTreeSet::<(usize, usize)>::new());
        for (temporary, [first, last]) in self.spans.into_iter().sorted_by_key(|(_, span)| span[0])
        {
            while let Some(&(_, buffer)) = busy.first().filter(|(end, _)| *end < first) {
                busy.pop_first();
                free.insert((buffers[buffer], buffer));
            }
            let buffer = take_similar(&mut free, sizes[temporary]).unwrap_or_else(|| {
                buffers.push(0);
                buffers.len() - 1
            });
            buffers[buffer] = sizes[temporary].max(buffers[buffer]);
            busy.insert((last, buffer));
            assigned.insert(temporary, buffer);
        }
        Node::relocate(body, 0, &|slot| match slot {
            Slot::Temporary(number) => Slot::Temporary(assigned[&number]),
            Slot::Parameter(_) => slot,
        });
        buffers
    }
}

/// Takes the next larger free buffer, or else the next smaller, within a factor of two. Halos make
/// the sizes of a chain differ a little, while a plane should not tie up the memory of a volume.
fn take_similar(free: &mut BTreeSet<(usize, usize)>, size: usize) -> Option<usize> {
    let nearest = [
        free.range((size, 0)..).next(),
        free.range(..(size, 0)).next_back(),
    ];
    let similar = |&(other, _): &(usize, usize)| other.abs_diff(size) < other.min(size);
    let found = nearest.into_iter().flatten().copied().find(similar)?;
    free.take(&found).map(|(_, buffer)| buffer)
}

#[cfg(test)]
mod tests {
    use halocline_core::plan::{Extent, Launch};

    use super::*;

    fn arguments(used: &[usize]) -> Vec<Argument> {
        used.iter()
            .map(|&n| Argument::Slot(Slot::Temporary(n)))
            .collect()
    }

    fn launches(uses: &[&[usize]]) -> Vec<Node> {
        let extent = Extent::Tasks { begin: 0, end: 1 };
        let launch = |used: &&[usize]| {
            Node::Launch(Launch {
                kernel: 0,
                extent,
                arguments: arguments(used),
            })
        };
        uses.iter().map(launch).collect()
    }

    /// The buffers and the launches, if those are a loop's and the first `outer` temporaries are older.
    fn assign(sizes: &[usize], uses: &[&[usize]], outer: usize) -> (Vec<usize>, Vec<Node>) {
        let (mut lifetimes, mut body) = (Lifetimes::default(), launches(uses));
        uses.iter()
            .for_each(|used| lifetimes.record(arguments(used)));
        lifetimes.span_loop(0, outer);
        (lifetimes.assign_buffers(sizes, &mut body), body)
    }

    #[test]
    fn a_chain_of_stages_needs_two_buffers_of_each_size() {
        assert_eq!(
            assign(
                &[8, 8, 8, 16, 8],
                &[&[0], &[0, 1], &[1, 2], &[2, 3], &[3]],
                0
            ),
            (
                vec![8, 8, 16],
                launches(&[&[0], &[0, 1], &[1, 0], &[0, 2], &[2]])
            )
        );
    }

    #[test]
    fn sizes_that_differ_by_a_halo_share_buffers() {
        for sizes in [[104, 103, 102, 101, 100], [100, 101, 102, 103, 104]] {
            let alternating = launches(&[&[0], &[0, 1], &[1, 0], &[0, 1], &[1, 0], &[0]]);
            let found = assign(&sizes, &[&[0], &[0, 1], &[1, 2], &[2, 3], &[3, 4], &[4]], 0);
            assert_eq!(found, (vec![104, 103], alternating));
        }
    }

    #[test]
    fn what_a_loop_carries_keeps_its_buffer_through_all_of_it() {
        let uses: [&[usize]; 3] = [&[1], &[0], &[2]];
        assert_eq!(
            assign(&[8; 3], &uses, 1),
            (vec![8, 8], launches(&[&[0], &[1], &[0]]))
        );
    }
}
