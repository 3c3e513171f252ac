//! Pages of one size that hold a column's values until they are sent, and are then used again.
//!
//! Left to the allocator, each thread would keep a batch's worth of freed memory for itself, or return it to the kernel
//! and fault it in again. With one stock for all, memory is the most that was ever buffered at once.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

const CAPACITY: usize = 64 << 10;
/// No value is split, so a page is due while the next one is still likely to fit.
pub(crate) const DUE: usize = CAPACITY - (8 << 10);

struct Page(Vec<u8>);

fn spare() -> MutexGuard<'static, Vec<Vec<u8>>> {
    static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Empties `data` into a page. What is too large for one keeps its own memory.
pub(crate) fn take(data: &mut Vec<u8>) -> Bytes {
    if data.len() > CAPACITY {
        return std::mem::take(data).into();
    }
    let mut page = spare().pop().unwrap_or_else(|| Vec::with_capacity(CAPACITY));
    page.append(data);
    Bytes::from_owner(Page(page))
}

impl AsRef<[u8]> for Page {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.0.clear();
        spare().push(std::mem::take(&mut self.0));
    }
}
