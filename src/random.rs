//! Values that nobody can guess.

use crate::api::Reason;
use crate::error_handling::{Failure, Result};

/// 256 bits, in hex.
pub(crate) fn random_text() -> Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Failure::new(Reason::Unsupported, "the system gives no random numbers"))?;
    Ok(hex::encode(bytes))
}
