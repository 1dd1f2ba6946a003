//! Serial numbers that let a CRL revoke a site's name, and let a certificate replace earlier ones.
//!
//! A CRL entry whose serial is [`compute_name_serial`] revokes every certificate of that name, except
//! those whose serial has the tag of the entry's date. Only a later invitation can know that date.
//! So it needs no record of the certificates, and no comparison of clocks.

use aws_lc_rs::digest::{SHA256, digest};

const NAME_PREFIX: &[u8] = b"zw\x00";
const INVITATION_PREFIX: &[u8] = b"zw\x01";
const RENEWAL_PREFIX: &[u8] = b"zw\x02";

const TAG_LEN: usize = 8;

/// `name` is in lower case.
pub fn compute_name_serial(name: &str) -> Vec<u8> {
    [NAME_PREFIX, &digest(&SHA256, name.as_bytes()).as_ref()[..16]].concat()
}

/// `revocation_time` is that of the name's entry in the CRL, in Unix time, or 0 if there is none.
pub fn generate_site_serial(revocation_time: u64, is_renewal: bool) -> Vec<u8> {
    let prefix = if is_renewal { RENEWAL_PREFIX } else { INVITATION_PREFIX };
    [prefix, &revocation_time.to_be_bytes(), &fastrand::u64(..).to_be_bytes()].concat()
}

/// Whether a certificate was issued after its name's revocation at `revocation_time`.
pub fn follows_revocation(serial: &[u8], revocation_time: u64) -> bool {
    let rest = serial.strip_prefix(INVITATION_PREFIX).or(serial.strip_prefix(RENEWAL_PREFIX));
    rest.and_then(<[u8]>::first_chunk::<TAG_LEN>) == Some(&revocation_time.to_be_bytes())
}

pub(super) fn is_renewal(serial: &[u8]) -> bool {
    serial.len() == RENEWAL_PREFIX.len() + 2 * TAG_LEN && serial.starts_with(RENEWAL_PREFIX)
}
