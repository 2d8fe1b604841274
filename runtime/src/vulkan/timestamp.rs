//! Vulkan timestamp queries, for timing work on the device.

use std::sync::Arc;

use ash::vk;
use halocline_core::diagnostic::{Diagnostic, Result};

use super::{failed, queue::Queue};
use crate::backend::{Mark, downcast_mark};

pub struct Timestamp {
    queue: Arc<Queue>,
    pool: vk::QueryPool,
}

impl Timestamp {
    /// Records a timestamp after all the commands so far.
    pub fn now(queue: &Arc<Queue>) -> Result<Self> {
        if queue.offer.timestamp_bits == 0 {
            let message = format!(
                "{} cannot be timed: its `timestampValidBits` is 0",
                queue.physical.name
            );
            return Err(Diagnostic::new(message));
        }
        let one = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(1);
        // SAFETY: the request outlives the call.
        let pool = unsafe { queue.device.create_query_pool(&one, None) }
            .map_err(failed("time its work"))?;
        let stamp = Self {
            queue: queue.clone(),
            pool,
        };
        // SAFETY: the query pool is new, and the timestamp's `drop` waits for the queue.
        queue.push(|device, commands| unsafe {
            device.reset_query_pool(pool, 0, 1);
            device.cmd_write_timestamp(commands, vk::PipelineStageFlags::BOTTOM_OF_PIPE, pool, 0);
        })?;
        Ok(stamp)
    }

    fn ticks(&self) -> Result<u64> {
        self.queue.finish()?;
        let (mut ticks, flags) = (
            [0],
            vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT,
        );
        // SAFETY: the query has been submitted.
        let read = unsafe {
            self.queue
                .device
                .get_query_pool_results(self.pool, 0, &mut ticks, flags)
        };
        read.map(|()| ticks[0]).map_err(failed("time its work"))
    }
}

impl Mark for Timestamp {
    /// Always false, since recorded commands may not be submitted until the host waits for them.
    fn is_reached(&self) -> bool {
        false
    }

    fn seconds_since(&self, start: &dyn Mark) -> Result<f64> {
        let start: &Self = downcast_mark(start)?;
        let valid = u64::MAX >> (64 - self.queue.offer.timestamp_bits);
        let ticks = self.ticks()?.wrapping_sub(start.ticks()?) & valid;
        let nanoseconds = self.queue.physical.properties.limits.timestamp_period;
        Ok(ticks as f64 * f64::from(nanoseconds) / 1e9)
    }
}

impl Drop for Timestamp {
    fn drop(&mut self) {
        let _ = self.queue.finish();
        // SAFETY: the queue has finished, so no pending command uses these objects.
        unsafe { self.queue.device.destroy_query_pool(self.pool, None) }
    }
}
