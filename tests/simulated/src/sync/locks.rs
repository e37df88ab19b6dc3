//! The locks that shuttle lacks, or has without timeouts.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LockResult, PoisonError};
use std::time::Duration;

use crate::world::{self, Sleep, switch};

/// shuttle's mutex, with a guard that a [`Condvar`] can take again. It is never poisoned.
#[derive(Debug, Default)]
pub struct Mutex<T: ?Sized>(shuttle::sync::Mutex<T>);

pub struct MutexGuard<'a, T: ?Sized> {
    mutex: &'a Mutex<T>,
    guard: shuttle::sync::MutexGuard<'a, T>,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized> Mutex<T> {
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        Ok(self.hold())
    }

    /// Like `lock`, for tests.
    pub fn hold(&self) -> MutexGuard<'_, T> {
        MutexGuard { mutex: self, guard: self.0.lock().unwrap_or_else(PoisonError::into_inner) }
    }

    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.0.get_mut()
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

/// The waiters. Each holds a clone of its entry, and goes on once that is the only one.
#[derive(Default)]
pub struct Condvar(std::sync::Mutex<Vec<Arc<shuttle::thread::Thread>>>);

impl Condvar {
    pub fn new() -> Self {
        Self::default()
    }

    /// The second result says whether `limit` has passed.
    #[track_caller]
    pub fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        limit: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, bool)> {
        let (mutex, sleep) = (guard.mutex, Sleep::of(limit));
        let waiter = Arc::new(shuttle::thread::current());
        self.0.lock().unwrap().push(waiter.clone());
        drop(guard);
        world::block(sleep, || Arc::strong_count(&waiter) == 1);
        self.0.lock().unwrap().retain(|other| !Arc::ptr_eq(other, &waiter));
        Ok((mutex.hold(), sleep.is_over()))
    }

    pub fn notify_all(&self) {
        let waiters = std::mem::take(&mut *self.0.lock().unwrap());
        for waiter in waiters {
            Arc::unwrap_or_clone(waiter).unpark();
        }
    }
}

/// The standard library's would block the one real thread while another initializes it.
#[derive(Debug)]
pub struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    initializing: Mutex<()>,
}

impl<T> OnceLock<T> {
    pub const fn new() -> Self {
        Self { value: std::sync::OnceLock::new(), initializing: Mutex::new(()) }
    }

    pub fn get(&self) -> Option<&T> {
        switch();
        self.value.get()
    }

    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut()
    }

    pub fn take(&mut self) -> Option<T> {
        self.value.take()
    }

    pub fn set(&self, value: T) -> Result<(), T> {
        let _initializing = self.initializing.hold();
        self.value.set(value)
    }

    pub fn get_or_init(&self, initialize: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let _initializing = self.initializing.hold();
            self.value.get_or_init(initialize)
        })
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> Self {
        Self { value: value.into(), ..Self::new() }
    }
}

impl<T: Clone> Clone for OnceLock<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), ..Self::new() }
    }
}
