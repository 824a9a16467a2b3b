//! The only reads: watches, records, inputs and peers.

pub mod assertions;
pub mod autoscalers;
pub mod digests;
pub mod discovery;
pub mod earlier;
mod events;
pub mod inputs;
pub mod mirror;
pub mod objects;
pub mod observer;
pub mod occupants;
pub mod outages;
pub mod peers;
pub mod read;
pub mod records;
pub mod rendering;
pub mod shared_renders;
pub mod signals;
pub mod start;
pub mod trials;
