//! shuttle's threads, with sleeps that end by the simulated clock.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

pub use shuttle::thread::{LocalKey, Scope, ScopedJoinHandle, ThreadId, scope};

use crate::world::{self, Sleep, World, switch};

#[derive(Clone, Debug)]
pub struct Thread(shuttle::thread::Thread);

impl Thread {
    pub fn id(&self) -> ThreadId {
        self.0.id()
    }

    /// shuttle's own token is of no use here, as every other kind of sleep would take it too.
    pub fn unpark(&self) {
        switch();
        let is_parked = World::with(|world| {
            let thread = world.thread(self.id().into());
            thread.has_token = true;
            thread.sleep.is_some()
        });
        if is_parked {
            self.0.unpark();
        }
    }
}

pub fn current() -> Thread {
    Thread(shuttle::thread::current())
}

#[track_caller]
pub fn park() {
    park_timeout(Duration::MAX);
}

#[track_caller]
pub fn park_timeout(limit: Duration) {
    switch();
    let mut has_slept = false;
    // Like the real one, it returns whatever has woken it.
    world::block(Sleep::of(limit), || {
        World::with(|world| std::mem::take(&mut world.current_thread().has_token))
            || std::mem::replace(&mut has_slept, true)
    });
}

#[track_caller]
pub fn sleep(time: Duration) {
    world::block(Sleep::of(time), || false);
}

/// All threads share one real thread, so the standard library's answer holds for any of them.
pub fn panicking() -> bool {
    std::thread::panicking() && World::with(|world| world.panicked == Some(world.current))
}

pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().name("test".into()).spawn(work).expect("a simulated thread always starts")
}

#[derive(Default)]
pub struct Builder(String);

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn name(self, name: String) -> Self {
        Self(name)
    }

    pub fn spawn<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        let handle = shuttle::thread::spawn(|| self.run(work));
        Ok(JoinHandle { thread: Thread(handle.thread().clone()), handle })
    }

    pub fn spawn_scoped<'scope, T: Send + 'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        work: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, std::thread::Result<T>>> {
        Ok(scope.spawn(|| self.run(work)))
    }

    fn run<T>(self, work: impl FnOnce() -> T) -> std::thread::Result<T> {
        World::with(|world| world.current_thread().name = self.0);
        let outcome = catch_unwind(AssertUnwindSafe(work));
        World::with(|world| world.current_thread().has_ended = true);
        outcome
    }
}

pub struct JoinHandle<T> {
    thread: Thread,
    handle: shuttle::thread::JoinHandle<std::thread::Result<T>>,
}

impl<T> JoinHandle<T> {
    pub fn thread(&self) -> &Thread {
        &self.thread
    }

    pub fn is_finished(&self) -> bool {
        World::with(|world| world.thread(self.thread.id().into()).has_ended)
    }

    pub fn join(self) -> std::thread::Result<T> {
        self.handle.join()?
    }
}
