//! The contents of the certificates that zipwire issues.

use std::time::Duration;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose};

use crate::clock;

const DAY: Duration = Duration::from_secs(24 * 3600);

pub fn describe_authority(common_name: &str, days: u32) -> Result<CertificateParams> {
    let mut ca = describe_certificate(common_name, &[], days)?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(ca)
}

pub fn describe_leaf(
    common_name: &str,
    names: &[String],
    usage: ExtendedKeyUsagePurpose,
    days: u32,
) -> Result<CertificateParams> {
    let mut leaf = describe_certificate(common_name, names, days)?;
    leaf.is_ca = IsCa::ExplicitNoCa;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![usage];
    leaf.use_authority_key_identifier_extension = true;
    Ok(leaf)
}

fn describe_certificate(common_name: &str, names: &[String], days: u32) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    // From yesterday, for peers whose clocks are behind. webpki cannot parse a date before 1970.
    parameters.not_before = rcgen::date_time_ymd(1970, 1, 1) + clock::get_unix_time()?.saturating_sub(DAY);
    parameters.not_after = parameters.not_before + DAY * (1 + days);
    Ok(parameters)
}
