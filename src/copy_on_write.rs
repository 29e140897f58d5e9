//! A value whose copies share their memory until one of them is changed.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct CopyOnWrite<T>(Arc<T>);

impl<T> From<T> for CopyOnWrite<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Deref for CopyOnWrite<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for CopyOnWrite<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_shared_until_it_is_changed_and_then_leaves_the_other_as_it_was() {
        let first = CopyOnWrite::from(1);
        let mut second = first.clone();
        assert!(std::ptr::eq(&*first, &*second));
        *second += 1;
        assert_eq!((*first, *second), (1, 2));
    }
}
