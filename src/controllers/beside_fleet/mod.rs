//! What the controller does because Fleet is, or was, installed beside it.

mod keeper;
pub(super) mod rivals;

use std::sync::Arc;

use super::context::Context;

/// One shard is enough.
pub(super) async fn run(context: Arc<Context>) {
    if !context.settings.shard.0.is_empty() {
        return std::future::pending().await;
    }
    tokio::join!(keeper::run(&context), rivals::announce(&context));
}
