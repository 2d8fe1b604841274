//! Lets temporaries whose lives do not overlap share a buffer.

use std::collections::HashMap;

use super::{Argument, Launch};

/// Renumbers the temporaries in `launches`, and returns the sizes of the buffers that remain.
pub(super) fn share(sizes: &[usize], launches: &mut [Launch]) -> Vec<usize> {
    let mut last_use = vec![0; sizes.len()];
    for (time, launch) in launches.iter_mut().enumerate() {
        temporaries(launch).for_each(|temporary| last_use[*temporary] = time);
    }
    let mut buffers = Vec::new();
    let mut assigned = HashMap::new();
    let mut free_of_size: HashMap<usize, Vec<usize>> = HashMap::new();
    for (time, launch) in launches.iter_mut().enumerate() {
        let mut ending = Vec::new();
        for temporary in temporaries(launch) {
            let size = sizes[*temporary];
            if last_use[*temporary] == time {
                ending.push(*temporary);
            }
            *temporary = *assigned.entry(*temporary).or_insert_with(|| {
                let free = free_of_size.get_mut(&size).and_then(Vec::pop);
                free.unwrap_or_else(|| {
                    buffers.push(size);
                    buffers.len() - 1
                })
            });
        }
        for buffer in ending.iter().filter_map(|ended| assigned.remove(ended)) {
            free_of_size
                .entry(buffers[buffer])
                .or_default()
                .push(buffer);
        }
    }
    buffers
}

fn temporaries(launch: &mut Launch) -> impl Iterator<Item = &mut usize> {
    launch.arguments.iter_mut().filter_map(|each| match each {
        Argument::Temporary(number) => Some(number),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Extent;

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
}
