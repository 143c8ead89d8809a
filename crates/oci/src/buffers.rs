//! A fixed amount of memory for the parts of blobs that are in flight.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::slots::lock;

/// Buffers of the usual size are reused, since an allocator would keep a set for every thread.
pub struct Buffers {
    usual: usize,
    total: usize,
    room: Arc<Semaphore>,
    spare: Mutex<Vec<Vec<u8>>>,
}

/// Its room is given back when it, or the last of the bytes that it was frozen into, is dropped.
pub struct Buffer {
    bytes: Vec<u8>,
    from: Arc<Buffers>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Buffers {
    pub fn new(usual: usize, count: usize) -> Arc<Self> {
        let total = usual * count;
        Arc::new(Self { usual, total, room: Arc::new(Semaphore::new(total)), spare: Mutex::default() })
    }

    /// Waits for room for `length` bytes, which must be within the total.
    pub async fn take(self: &Arc<Self>, length: usize) -> Buffer {
        let size = if length > self.usual / 8 { length.max(self.usual) } else { length };
        // The semaphore is never closed.
        let room = self.room.clone().acquire_many_owned(size.min(self.total) as u32).await.ok();
        let spare = (size == self.usual).then(|| lock(&self.spare).pop()).flatten();
        Buffer { bytes: spare.unwrap_or_else(|| Vec::with_capacity(size)), from: self.clone(), _room: room }
    }
}

impl Buffer {
    pub fn filled(&self) -> usize {
        self.bytes.len()
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes.capacity() == self.from.usual {
            self.bytes.clear();
            lock(&self.from.spare).push(std::mem::take(&mut self.bytes));
        }
    }
}
