//! Notices that a background task has died, so that the process ends and does not carry on without it.

use std::{any::Any, panic::AssertUnwindSafe, sync::LazyLock};

use futures::FutureExt;
use tokio::sync::watch;

/// The first, since the others may be its consequences.
static DEATH: LazyLock<watch::Sender<Option<Death>>> = LazyLock::new(watch::Sender::default);

#[derive(Debug, Clone, thiserror::Error)]
#[error("the task that {task} {cause}, which is a bug in Berth")]
pub(crate) struct Death {
    task: String,
    cause: String,
}

/// Resolves once any supervised task has died. One that was dropped or aborted has not.
pub(crate) async fn death() -> Death {
    let mut deaths = DEATH.subscribe();
    let death = deaths.wait_for(Option::is_some).await.expect("the sender is static");
    death.clone().expect("it was waited for")
}

/// For a task that runs until it is dropped or the process stops. `task` completes "the task that ...".
pub(crate) fn endless<T>(
    task: impl Into<String>,
    future: impl Future<Output = T>,
) -> impl Future<Output = ()> {
    supervise(&DEATH, task.into(), false, future)
}

/// For a task that returns when its owner has no more use for it, and so dies only by a panic.
pub(crate) fn finite<T>(
    task: impl Into<String>,
    future: impl Future<Output = T>,
) -> impl Future<Output = ()> {
    supervise(&DEATH, task.into(), true, future)
}

async fn supervise<T>(
    first: &watch::Sender<Option<Death>>,
    task: String,
    may_return: bool,
    future: impl Future<Output = T>,
) {
    let cause = match AssertUnwindSafe(future).catch_unwind().await {
        Ok(_) if may_return => return,
        Ok(_) => "ended".to_owned(),
        Err(panic) => format!("panicked ({})", message(&*panic)),
    };
    first.send_modify(|first| {
        first.get_or_insert(Death { task, cause });
    });
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(formatted).unwrap_or("no message")
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    /// Polls the task once, and drops it.
    fn death_of(may_return: bool, future: impl Future<Output = ()>) -> Option<String> {
        let first = watch::Sender::default();
        supervise(&first, "counts".into(), may_return, future).now_or_never();
        first.borrow().as_ref().map(Death::to_string)
    }

    #[test]
    fn a_panic_or_an_end_that_was_not_meant_is_a_death_and_being_dropped_is_not() {
        let panicked = "the task that counts panicked (too many), which is a bug in Berth";
        assert_eq!(death_of(true, async { panic!("too many") }).unwrap(), panicked);
        assert_eq!(death_of(false, async {}).unwrap(), "the task that counts ended, which is a bug in Berth");
        assert_eq!(death_of(true, async {}), None);
        assert_eq!(death_of(false, pending()), None);
    }

    #[tokio::test]
    async fn a_death_on_another_thread_wakes_whoever_waits() {
        let task = endless("counts", async {});
        std::thread::spawn(|| task.now_or_never());
        assert!(death().await.to_string().starts_with("the task that "));
    }
}
