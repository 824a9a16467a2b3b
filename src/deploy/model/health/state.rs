//! How well an object is doing.

/// Best first. The text follows the object's name in a message.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Healthy,
    Progressing(String),
    Failed(String),
}
