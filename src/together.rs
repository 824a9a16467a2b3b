//! Runs a few pieces of work at a time.

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};

/// The results keep their order. Each future is made only when its turn comes, since thousands would be large.
pub fn together<'a, T: Send + 'a>(
    at_once: usize,
    work: impl Iterator<Item = impl Future<Output = T> + Send + 'a> + Send + 'a,
) -> BoxFuture<'a, Vec<T>> {
    stream::iter(work).buffered(at_once).collect().boxed()
}
