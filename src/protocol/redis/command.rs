//! What a command's name says about the connection, and about its arguments.

/// No command or subcommand with an [`Effect`] has a longer name.
pub const MAX_NAME: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It, or one of its subcommands, can carry a password.
    Login,
    /// It depends on the subcommand. Clients poll most of them, so those are no logins.
    Cluster,
    Multi,
    Exec,
    Subscribe,
    Unsubscribe,
    /// Asks for a snapshot, as a replica does.
    Sync,
}

impl Effect {
    #[inline]
    pub fn of(name: &[u8]) -> Option<Self> {
        Some(match to_uppercase(name, &mut [0; MAX_NAME])? {
            b"AUTH" | b"HELLO" | b"MIGRATE" | b"ACL" | b"CONFIG" | b"MODULE" | b"SENTINEL" => Self::Login,
            b"CLUSTER" => Self::Cluster,
            b"MULTI" => Self::Multi,
            b"EXEC" => Self::Exec,
            b"SUBSCRIBE" | b"PSUBSCRIBE" | b"SSUBSCRIBE" => Self::Subscribe,
            b"UNSUBSCRIBE" | b"PUNSUBSCRIBE" | b"SUNSUBSCRIBE" => Self::Unsubscribe,
            b"SYNC" | b"PSYNC" => Self::Sync,
            _ => return None,
        })
    }

    pub fn of_cluster_subcommand(name: &[u8]) -> Option<Self> {
        name.eq_ignore_ascii_case(b"MIGRATESLOTS").then_some(Self::Login)
    }
}

/// Longer than any name of Redis's or its modules'.
const MAX_FIXED_WORD: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arguments {
    ChannelAndValue,
    /// The word at `first`, counting the name as 0, and each `step` after it.
    Values {
        first: usize,
        step: usize,
    },
    /// Options come before it.
    LastValue,
    Other,
}

impl Arguments {
    /// `None` if `name` can't be a command's.
    pub fn of(name: &[u8]) -> Option<Self> {
        let only = |first| Self::Values { first, step: usize::MAX };
        Some(match to_uppercase(name, &mut [0; MAX_FIXED_WORD])? {
            b"PUBLISH" | b"SPUBLISH" => Self::ChannelAndValue,
            b"SET" | b"SETNX" | b"GETSET" | b"APPEND" => only(2),
            b"SETEX" | b"PSETEX" | b"LSET" | b"HSETNX" | b"JSON.SET" => only(3),
            b"LPUSH" | b"RPUSH" | b"LPUSHX" | b"RPUSHX" | b"SADD" => Self::Values { first: 2, step: 1 },
            b"MSET" | b"MSETNX" => Self::Values { first: 2, step: 2 },
            b"HSET" | b"HMSET" => Self::Values { first: 3, step: 2 },
            b"XADD" | b"ZADD" => Self::LastValue,
            other if other.iter().all(|letter| matches!(letter, b'A'..=b'Z' | b'.' | b'_' | b'-')) => {
                Self::Other
            }
            _ => return None,
        })
    }

    /// Whether the word at `index`, of `count` with the name, is a user's value.
    pub fn have_value_at(self, index: usize, count: usize) -> bool {
        match self {
            Self::ChannelAndValue => index == 2,
            Self::Values { first, step } => index.checked_sub(first).is_some_and(|past| past % step == 0),
            Self::LastValue => index > 2 && index + 1 == count,
            Self::Other => false,
        }
    }
}

/// `None` if `name` is longer than `buffer`.
#[inline]
fn to_uppercase<'a>(name: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let uppercase = buffer.get_mut(..name.len())?;
    uppercase.copy_from_slice(name);
    uppercase.make_ascii_uppercase();
    Some(uppercase)
}
