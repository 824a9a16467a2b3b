//! Fits text into a service's limits.

/// Escapes each character, and cuts the result to `max_chars` without splitting an escape.
pub fn fitted(text: &str, max_chars: usize, escape: impl Fn(char) -> String) -> String {
    const GAP: &str = "...";
    // Some services count UTF-16 code units, as JavaScript does.
    let length = |text: &str| text.encode_utf16().count();
    let whole: String = text.chars().map(&escape).collect();
    if length(&whole) <= max_chars {
        return whole;
    }
    let mut used = GAP.len();
    let fits = |piece: &String| {
        used += length(piece);
        used <= max_chars
    };
    text.chars().map(&escape).take_while(fits).collect::<String>() + GAP
}

pub fn cut(text: &str, max_chars: usize) -> String {
    fitted(text, max_chars, String::from)
}
