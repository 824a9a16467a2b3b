//! The usual ways from a change in a cache to a key in a queue.

use super::{Cache, Cached, Key, Queue, Subscription, input_differs};

impl<K: Cached> Cache<K> {
    /// Queues an object when anything changes that its own controller does not write.
    pub fn wake_on_input(&self, queue: &Queue) -> Subscription {
        let queue = queue.clone();
        self.on_change(move |old, new| {
            if let Some(object) = new.or(old).filter(|_| input_differs(old, new)) {
                queue.add(Key::of(object));
            }
        })
    }

    /// Queues every object of a namespace that `is_concerned`.
    pub fn wake_in(&self, namespace: &str, queue: &Queue, is_concerned: impl Fn(&K) -> bool) {
        for object in self.in_namespace(namespace).iter().filter(|object| is_concerned(object)) {
            queue.add(Key::of(&**object));
        }
    }
}
