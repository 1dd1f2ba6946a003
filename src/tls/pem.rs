//! Reading every section of a PEM file, or none.
//!
//! rustls skips whatever it doesn't recognise, such as a section that starts in mid-line because
//! two files were joined. So we find the sections, and it decodes each.

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::{PemObject, SectionKind};

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";

/// The certificates or the CRLs. Errors never quote the text, which may hold a key.
pub fn public<T: PemObject>(text: &str) -> Result<Vec<T>, String> {
    let mut items = Vec::new();
    for (number, section) in (1..).zip(sections(text)?) {
        if !section.label.ends_with("KEY") && !section.label.ends_with("PARAMETERS") {
            let (kind, der) = section.decode::<(SectionKind, Vec<u8>)>().ok_or_else(|| {
                format!("section {number} is damaged, or is not a plain CERTIFICATE or X509 CRL")
            })?;
            items.extend(T::from_pem(kind, der));
        }
    }
    Ok(items)
}

pub fn private_key(text: &str) -> Result<Option<PrivateKeyDer<'static>>, String> {
    Ok(sections(text)?.iter().find_map(Section::decode))
}

struct Section {
    label: String,
    body: String,
}

impl Section {
    fn decode<T: PemObject>(&self) -> Option<T> {
        let Self { label, body } = self;
        T::from_pem_slice(format!("{BEGIN}{label}{DASHES}\n{body}\n{END}{label}{DASHES}\n").as_bytes()).ok()
    }
}

fn sections(text: &str) -> Result<Vec<Section>, String> {
    if text.trim_end_matches('\0').contains('\0') {
        return Err("some or all of it is binary, as DER and PKCS#12 are".into());
    }
    let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.starts_with('#'));
    let text = lines.collect::<Vec<_>>().join("\n");
    let mut sections = Vec::new();
    for (number, part) in text.split(BEGIN).enumerate() {
        let mut after = part;
        if number > 0 {
            let whole = part
                .split_once(DASHES)
                .and_then(|(label, rest)| Some((label, rest.split_once(&format!("{END}{label}{DASHES}"))?)));
            let (label, (body, rest)) = whole.ok_or_else(|| format!("section {number} has no END line"))?;
            sections.push(Section { label: label.into(), body: body.into() });
            after = rest;
        }
        if after.contains(END) {
            return Err(format!("section {} has no BEGIN line", number + 1));
        }
    }
    Ok(sections)
}
