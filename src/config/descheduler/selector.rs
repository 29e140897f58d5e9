//! The selectors of a DeschedulerPolicy, as tables and as text.

use crate::config::syntax::manifest_field::ManifestField;
use crate::spec::{Operator, Requirement, Selector};

pub fn words(table: &ManifestField<'_>, key: &str) -> Vec<String> {
    table.items(key).iter().filter_map(|word| Some(word.text()?.trim().to_owned())).collect()
}

pub fn selector(table: &ManifestField<'_>, key: &str) -> Option<Selector> {
    let table = table.get(key)?.with_fields("matchLabels matchExpressions");
    let labels = table.get("matchLabels").map(|labels| labels.entries()).unwrap_or_default();
    let requirement = |it: ManifestField<'_>| {
        let it = it.with_fields("key operator values");
        Some(Requirement {
            key: it.require("key")?.text()?.to_owned(),
            operator: it.require("operator")?.value().word()?,
            values: words(&it, "values"),
        })
    };
    Some(Selector {
        match_labels: labels
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value.text()?.to_owned())))
            .collect(),
        match_expressions: table.items("matchExpressions").into_iter().filter_map(requirement).collect(),
    })
}

/// Reads a `nodeSelector`, such as `pool=web,zone in (a, b),!spot`.
pub fn text_selector(table: &ManifestField<'_>) -> Selector {
    let Some(field) = table.get("nodeSelector") else { return Selector::default() };
    let mut is_in_list = false;
    let terms = field.text().unwrap_or_default().split(|c| {
        is_in_list = (is_in_list || c == '(') && c != ')';
        c == ',' && !is_in_list
    });
    let requirement = |term: &str| {
        let operators = [
            ("!=", Operator::NotIn),
            ("==", Operator::In),
            ("=", Operator::In),
            (" notin ", Operator::NotIn),
            (" in ", Operator::In),
        ];
        let split = operators.into_iter().find_map(|(sign, operator)| Some((term.split_once(sign)?, operator)));
        let ((key, values), operator) = split.unwrap_or(match term.strip_prefix('!') {
            Some(key) => ((key, ""), Operator::DoesNotExist),
            None => ((term, ""), Operator::Exists),
        });
        if !key.trim().chars().all(|c| c.is_ascii_alphanumeric() || "./_-".contains(c)) {
            return field.fail(format_args!("{term:?} is not a selector, such as pool=web"));
        }
        let values = values.trim_matches([' ', '(', ')']).split(',').map(|value| value.trim().to_owned()).collect();
        Some(Requirement { key: key.trim().to_owned(), operator, values })
    };
    let match_expressions = terms.map(str::trim).filter(|term| !term.is_empty()).filter_map(requirement).collect();
    Selector { match_expressions, ..Selector::default() }
}
