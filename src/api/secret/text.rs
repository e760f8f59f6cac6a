//! Undoes the encodings in which editors and shells on Windows save text.

const MARK: &str = "\u{feff}";

/// Text with the byte-order mark of UTF-16 becomes UTF-8, and keeps its mark. Anything else is left as it is.
pub(super) fn from_utf16(bytes: Vec<u8>) -> Vec<u8> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return bytes,
    };
    let (pairs, []) = bytes.as_chunks() else { return bytes };
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.map_or(bytes, String::into_bytes)
}

/// Without a byte-order mark at its start.
pub(crate) fn unmarked(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(MARK.as_bytes()).unwrap_or(bytes)
}

/// Without any byte-order mark, since a chain or a bundle is often several files joined.
pub(crate) fn unmarked_pem(bytes: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(bytes).replace(MARK, "").into_bytes()
}
