//! Training's memory, reserved in DataFusion's pool.

use std::sync::{Arc, Weak};

use bowyer_core::Memory;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

use super::replay::Replay;

/// Memory from `pool`. When that runs out, the batches kept in `replay` make room.
pub(super) fn reserve_in(pool: &Arc<dyn MemoryPool>, replay: &Arc<Replay>) -> Memory {
    let reservation = MemoryConsumer::new("Bowyer training").register(pool);
    Memory::new(Arc::new(Reserved {
        reservation,
        limit: limit(pool.as_ref()),
        replay: Arc::downgrade(replay),
    }))
}

pub(super) fn limit(pool: &dyn MemoryPool) -> Option<usize> {
    match pool.memory_limit() {
        MemoryLimit::Finite(bytes) => Some(bytes),
        MemoryLimit::Infinite | MemoryLimit::Unknown => None,
    }
}

#[derive(Debug)]
struct Reserved {
    reservation: MemoryReservation,
    limit: Option<usize>,
    replay: Weak<Replay>,
}

impl bowyer_core::MemoryPool for Reserved {
    fn try_grow(&self, bytes: usize) -> bool {
        if self.reservation.try_grow(bytes).is_ok() {
            return true;
        }
        if let Some(replay) = self.replay.upgrade() {
            replay.make_room();
        }
        self.reservation.try_grow(bytes).is_ok()
    }

    fn shrink(&self, bytes: usize) {
        self.reservation.shrink(bytes);
    }

    fn limit(&self) -> Option<usize> {
        self.limit
    }
}
