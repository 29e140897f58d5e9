//! The placeholders that stand for the index of a replica.

const OPENING: &str = "{replica";
/// No text of a config may have this character, so after [`OPENING`] it can only be an escape.
const ESCAPE: char = '\0';

/// Returns a text that [`expand_replica`] turns back into this one. It is of no other use.
pub fn escape_replica(text: &str) -> String {
    text.replace(OPENING, &format!("{OPENING}{ESCAPE}"))
}

/// Replaces `{replica}` and `{replica+N}`.
pub fn expand_replica(text: &str, index: u32) -> String {
    let mut parts = text.split(OPENING);
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let placeholder = part.split_once('}').and_then(|(offset, rest)| match offset.trim() {
            "" => Some((0, rest)),
            offset => Some((offset.strip_prefix('+')?.trim().parse::<u32>().ok()?, rest)),
        });
        match placeholder {
            Some((offset, rest)) => expanded.extend([&(u64::from(index) + u64::from(offset)).to_string(), rest]),
            None => expanded.extend([OPENING, part.strip_prefix(ESCAPE).unwrap_or(part)]),
        }
    }
    expanded
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_two_placeholders_expand_replica() {
        let text = "{replica} :{replica+8000} {replicas} {replica-1} ${HOME} {replica";
        assert_eq!(super::expand_replica(text, 2), "2 :8002 {replicas} {replica-1} ${HOME} {replica");
        assert_eq!(super::expand_replica(&super::escape_replica(text), 2), text);
    }
}
