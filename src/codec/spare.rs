//! Buffers that a thread keeps between calls, as many callers take a new handle for each call.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use super::{Frame, RawReplies};
use crate::wait::thread::LocalKey;

const HELD: &str = "the buffer is only taken as it is dropped";

/// A buffer of which each thread keeps one. [`reusable`] implements it.
pub(crate) trait Reusable: Default + 'static {
    fn kept() -> &'static LocalKey<Cell<Option<Box<Self>>>>;

    /// Empties the buffer, and frees what is too much to keep.
    fn reset(&mut self);
}

macro_rules! reusable {
    ($type:ty, $reset:expr) => {
        impl $crate::codec::Reusable for $type {
            #[inline]
            fn kept() -> &'static $crate::wait::thread::LocalKey<std::cell::Cell<Option<Box<Self>>>> {
                $crate::wait::thread_local!(static KEPT: std::cell::Cell<Option<Box<$type>>> = const { std::cell::Cell::new(None) });
                &KEPT
            }

            #[inline]
            fn reset(&mut self) {
                $reset(self)
            }
        }
    };
}
pub(crate) use reusable;

reusable!(Frame, Frame::clear);
reusable!(RawReplies, RawReplies::clear);

/// An empty buffer with the memory of this thread's last one. Dropping it passes that memory on.
/// It is boxed so that it is cheap to move, which shows in a cache hit.
pub(crate) struct Spare<T: Reusable>(Option<Box<T>>);

impl<T: Reusable> Spare<T> {
    #[inline]
    pub fn take() -> Self {
        Self(Some(T::kept().try_with(Cell::take).ok().flatten().unwrap_or_default()))
    }
}

impl<T: Reusable> Deref for Spare<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_deref().expect(HELD)
    }
}

impl<T: Reusable> DerefMut for Spare<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_deref_mut().expect(HELD)
    }
}

impl<T: Reusable> Drop for Spare<T> {
    #[inline]
    fn drop(&mut self) {
        self.reset();
        let _ = T::kept().try_with(|kept| kept.set(self.0.take()));
    }
}
