//! A setting that several servers in one process may each give.

use std::sync::{Arc, Mutex, Weak};

use crate::sync::lock;

/// A value counts for as long as whoever gave it holds on to it.
#[derive(Default)]
pub(super) struct SharedSetting<T>(Mutex<Vec<Weak<T>>>);

impl<T: Copy> SharedSetting<T> {
    pub(super) fn give(&self, value: T) -> Arc<T> {
        let (held, mut values) = (Arc::new(value), lock(&self.0));
        values.retain(|value| value.strong_count() > 0);
        values.push(Arc::downgrade(&held));
        held
    }

    /// Oldest first.
    pub(super) fn values(&self) -> Vec<T> {
        lock(&self.0).iter().filter_map(Weak::upgrade).map(|value| *value).collect()
    }
}
