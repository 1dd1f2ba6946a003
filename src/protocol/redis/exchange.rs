//! What the client's commands say about the meaning of the replies.

use std::cell::Cell;

use super::command::Effect;

/// State that the two directions of a connection share.
#[derive(Default)]
pub struct Exchange {
    pub has_subscribed: Cell<bool>,
    pub awaits_snapshot: Cell<bool>,
    /// Commands with no reply yet. After `CLIENT REPLY OFF` it is too high, which only marks more logins.
    pending_count: Cell<usize>,
    /// The next replies, up to and including the one to the latest login.
    login_reply_count: Cell<usize>,
    /// A login was sent since `MULTI`, so its result is in the reply to `EXEC`.
    has_queued_login: Cell<bool>,
}

impl Exchange {
    pub fn count_command(&self) {
        self.pending_count.update(|count| count.saturating_add(1));
    }

    /// Takes the effect of the command that was counted last.
    pub fn apply_effect(&self, effect: Effect) {
        match effect {
            Effect::Login => {
                self.has_queued_login.set(true);
                self.login_reply_count.set(self.pending_count.get());
            }
            Effect::Multi => self.has_queued_login.set(false),
            Effect::Exec if self.has_queued_login.take() => {
                self.login_reply_count.set(self.pending_count.get());
            }
            Effect::Subscribe | Effect::Unsubscribe => {
                self.has_subscribed.update(|has_subscribed| has_subscribed || effect == Effect::Subscribe);
                // These are answered by pushes.
                self.pending_count.update(|count| count.saturating_sub(1));
            }
            Effect::Sync => self.awaits_snapshot.set(true),
            Effect::Exec | Effect::Cluster => {}
        }
    }

    /// Returns whether the reply may answer a login. Such a reply can hold a password or its hash,
    /// and an error can quote the command's arguments.
    pub fn count_reply(&self) -> bool {
        self.pending_count.update(|count| count.saturating_sub(1));
        self.login_reply_count.replace(self.login_reply_count.get().saturating_sub(1)) > 0
    }
}
