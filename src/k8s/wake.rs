//! The usual ways from a change in a cache to a key in a queue.

use super::{Cache, Cached, Key, Queue, Subscription, WATCH_HEALTH, input_differs};

impl<K: Cached> Cache<K> {
    /// Queues an object when anything changes that its own controller does not write. Queues all when a watch
    /// begins or ceases to fail, so that their statuses can say so.
    pub fn wake_on_input(&self, queue: &Queue) -> Subscription {
        let (cache, all, queue) = (self.clone(), queue.clone(), queue.clone());
        let health = WATCH_HEALTH.on_change(move || cache.list().iter().for_each(|object| all.add(Key::of(&**object))));
        let inputs = self.on_change(move |old, new| {
            if let Some(object) = new.or(old).filter(|_| input_differs(old, new)) {
                queue.add(Key::of(object));
            }
        });
        Subscription::new(move || drop((health, inputs)))
    }

    /// Queues every object of a namespace that `is_concerned`.
    pub fn wake_in(&self, namespace: &str, queue: &Queue, is_concerned: impl Fn(&K) -> bool) {
        for object in self.in_namespace(namespace).iter().filter(|object| is_concerned(object)) {
            queue.add(Key::of(&**object));
        }
    }
}
