//! The value of `rlimits`.

use crate::config::syntax::field::Field;
use crate::config::syntax::node::{Node, Value};
use crate::spec::words::Word;
use crate::spec::{Exec, Limit, Rlimit};

pub fn rlimits(exec: &mut Exec, field: &Field<'_>) -> Option<()> {
    for entry in field.entries()? {
        let value = field.at(&entry.node);
        match Rlimit::parse(&entry.key) {
            Some(resource) => exec.rlimits.extend(limit(&value).map(|limit| (resource, limit))),
            None => {
                let help = field
                    .report
                    .suggest(&entry.key, Rlimit::spellings())
                    .or(Some(format!("the limits are {}", Rlimit::spellings().join(", "))));
                value.fail::<()>(format_args!("unknown limit {:?}", entry.key), help);
            }
        }
    }
    Some(())
}

/// Reads one value for both limits, `"SOFT:HARD"`, `[SOFT, HARD]` or `{ soft = SOFT, hard = HARD }`.
fn limit(field: &Field<'_>) -> Option<Limit> {
    let one = |node: &Node| match field.at(node).literal("a number")?.trim().to_lowercase().as_str() {
        "unlimited" | "infinity" | "-1" => Some(None),
        _ => field.at(node).size().map(Some),
    };
    let part = |text: &str| one(&Node { value: Value::Text(text.to_owned()), at: field.node.at.clone() });
    let (soft, hard) = match (&field.node.value, field.node.get("soft").zip(field.node.get("hard"))) {
        (Value::Table(entries), Some((soft, hard))) if entries.len() == 2 => (one(soft)?, one(hard)?),
        (Value::List(items), _) if let [soft, hard] = &items[..] => (one(soft)?, one(hard)?),
        (Value::Text(text) | Value::Bare(text), _) => {
            let (soft, hard) = text.split_once(':').unwrap_or((text, text));
            (part(soft)?, part(hard)?)
        }
        (Value::Table(_) | Value::List(_), _) => {
            return field.expected(r#"a number, "unlimited" or { soft = N, hard = N }"#);
        }
    };
    if soft.unwrap_or(u64::MAX) > hard.unwrap_or(u64::MAX) {
        field.fail("the soft limit is above the hard one", None)
    } else {
        Some(Limit { soft, hard })
    }
}
