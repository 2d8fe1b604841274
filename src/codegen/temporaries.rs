//! Lets temporaries whose lives do not overlap share a buffer.

use std::collections::{BTreeSet, HashMap};

use halocline_core::plan::{Argument, Launch};

/// Renumbers the temporaries in `launches`, and returns the sizes of the buffers that remain.
pub(super) fn share(sizes: &[usize], launches: &mut [Launch]) -> Vec<usize> {
    let mut last_use = vec![0; sizes.len()];
    for (time, launch) in launches.iter_mut().enumerate() {
        temporaries(launch).for_each(|temporary| last_use[*temporary] = time);
    }
    let mut buffers = Vec::new();
    let mut assigned = HashMap::new();
    // The buffers that are free, each after its size.
    let mut free = BTreeSet::new();
    for (time, launch) in launches.iter_mut().enumerate() {
        let mut ending = Vec::new();
        for temporary in temporaries(launch) {
            let size = sizes[*temporary];
            if last_use[*temporary] == time {
                ending.push(*temporary);
            }
            *temporary = *assigned.entry(*temporary).or_insert_with(|| {
                let buffer = take_similar(&mut free, size).unwrap_or_else(|| {
                    buffers.push(0);
                    buffers.len() - 1
                });
                buffers[buffer] = size.max(buffers[buffer]);
                buffer
            });
        }
        let ended = ending.iter().filter_map(|ended| assigned.remove(ended));
        free.extend(ended.map(|buffer| (buffers[buffer], buffer)));
    }
    buffers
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

fn temporaries(launch: &mut Launch) -> impl Iterator<Item = &mut usize> {
    launch.arguments.iter_mut().filter_map(|each| match each {
        Argument::Temporary(number) => Some(number),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use halocline_core::plan::Extent;

    use super::*;

    fn launches(uses: &[&[usize]]) -> Vec<Launch> {
        let launch = |used: &&[usize]| Launch {
            kernel: 0,
            extent: Extent::Tasks { begin: 0, end: 1 },
            arguments: used.iter().copied().map(Argument::Temporary).collect(),
        };
        uses.iter().map(launch).collect()
    }

    #[test]
    fn a_chain_of_stages_needs_two_buffers_of_each_size() {
        let mut chain = launches(&[&[0], &[0, 1], &[1, 2], &[2, 3], &[3]]);
        assert_eq!(share(&[8, 8, 8, 16, 8], &mut chain), [8, 8, 16]);
        assert_eq!(chain, launches(&[&[0], &[0, 1], &[1, 0], &[0, 2], &[2]]));
    }

    #[test]
    fn sizes_that_differ_by_a_halo_share_buffers() {
        for sizes in [[104, 103, 102, 101, 100], [100, 101, 102, 103, 104]] {
            let mut chain = launches(&[&[0], &[0, 1], &[1, 2], &[2, 3], &[3, 4], &[4]]);
            assert_eq!(share(&sizes, &mut chain), [104, 103]);
            let alternating = launches(&[&[0], &[0, 1], &[1, 0], &[0, 1], &[1, 0], &[0]]);
            assert_eq!(chain, alternating);
        }
    }
}
