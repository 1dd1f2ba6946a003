//! Inline commands, as typed into a terminal: words on a line, with quotes and escapes.

/// A quote that is left open ends with the line.
pub fn words(mut line: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    std::iter::from_fn(move || {
        line = &line[line.iter().position(|byte| !matches!(byte, b' ' | b'\t'..=b'\r'))?..];
        let (mut word, mut quote) = (Vec::new(), None);
        while let Some(&byte) = line.split_off_first() {
            match (quote, byte) {
                (None, b' ' | b'\t' | b'\r' | b'\n') => break,
                (None, b'"' | b'\'') => quote = Some(byte),
                _ if quote == Some(byte) => break,
                (Some(b'"'), b'\\') => word.extend(unescape(&mut line)),
                (Some(b'\''), b'\\') if line.starts_with(b"'") => word.extend(line.split_off_first()),
                _ => word.push(byte),
            }
        }
        Some(word)
    })
}

fn unescape(rest: &mut &[u8]) -> Option<u8> {
    let hex = |digit: u8| char::from(digit).to_digit(16);
    if let [b'x', high, low, ..] = **rest
        && let Some((high, low)) = hex(high).zip(hex(low))
    {
        *rest = &rest[3..];
        return Some((high << 4 | low) as u8);
    }
    Some(match *rest.split_off_first()? {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    })
}
