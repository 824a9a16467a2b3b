//! What the deployer reasons about: identities, items, releases, steps and intents. No I/O.

pub mod change;
pub mod comparison;
pub mod health;
pub mod hook;
pub mod intent;
pub mod item;
pub mod kind;
pub mod live;
pub mod managers;
pub mod manifest;
pub mod marks;
pub mod masking;
pub mod object;
pub mod pass_result;
pub mod peers;
pub mod placement;
pub mod record;
pub mod release;
pub mod rendering;
pub mod results;
pub mod secrecy;
pub mod steps;
pub mod unknown;
