//! RESP: Rust values as the arguments of a command, and replies as Rust values.

mod args;
mod buffer;
#[cfg(any(feature = "bytes", feature = "uuid"))]
mod foreign;
mod reply;
mod spare;
#[cfg(feature = "serde")]
mod structs;
mod text;

pub use args::*;
pub(crate) use buffer::{ALWAYS_KEPT, BufferUsage, copy, no_memory, reserve, with_room};
pub use reply::*;
pub(crate) use spare::{Reusable, Spare, reusable};
#[cfg(feature = "serde")]
pub use structs::*;
pub use text::Text;
