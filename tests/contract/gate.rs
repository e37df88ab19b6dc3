//! Callbacks that hang.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};

/// Dropping it lets the callbacks go.
#[derive(Default)]
pub struct Gate(Passage);

/// What a callback keeps of a [`Gate`].
#[derive(Clone, Default)]
pub struct Passage(Arc<(Mutex<Traffic>, Condvar)>);

#[derive(Default)]
struct Traffic {
    /// How many more callbacks are held up.
    to_hold: usize,
    held: usize,
    is_dropped: bool,
}

impl Gate {
    pub fn passage(&self) -> Passage {
        self.0.clone()
    }

    /// Holds up the next `count` callbacks, for as long as the gate lives.
    pub fn hold(&self, count: usize) {
        self.traffic().to_hold = count;
    }

    pub fn held(&self) -> usize {
        self.traffic().held
    }

    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        let (traffic, _) = &*self.0.0;
        traffic.lock().unwrap()
    }
}

impl Passage {
    pub fn pass(&self) {
        let (traffic, dropped) = &*self.0;
        let mut traffic = traffic.lock().unwrap();
        if traffic.to_hold > 0 {
            traffic.to_hold -= 1;
            traffic.held += 1;
            drop(dropped.wait_while(traffic, |traffic| !traffic.is_dropped));
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let (traffic, dropped) = &*self.0.0;
        traffic.lock().unwrap().is_dropped = true;
        dropped.notify_all();
    }
}
