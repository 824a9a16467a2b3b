//! Kubernetes label selectors, checked once and then matched.

use kube::ResourceExt;

use crate::api::{Bundle, BundleNamespaceMapping, LabelRequirement, LabelSelector, Reason, StringMap};
use crate::error_handling::{Failure, Result};

const MAX_NAME: usize = 63;
const MAX_PREFIX: usize = 253;

/// An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Requirement {
    key: String,
    /// Empty if any value will do.
    values: Vec<String>,
    negated: bool,
}

impl Selector {
    /// Refuses, as `SpecInvalid`, what the API server would refuse in a selector.
    pub fn new(selector: &LabelSelector) -> Result<Self> {
        let exact = selector.match_labels.iter().map(|(key, value)| Requirement::new(key, vec![value.clone()], false));
        exact
            .chain(selector.match_expressions.iter().map(Requirement::from_expression))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// All that a faulty selector may be meant to match. An operator's case is forgiven, and any other fault leaves
    /// its requirement out.
    pub(super) fn widest(selector: &LabelSelector) -> Self {
        let exact = selector.match_labels.iter().map(|(key, value)| Requirement::new(key, vec![value.clone()], false));
        let expressions = selector.match_expressions.iter().map(|written| {
            let mut operators = ["In", "NotIn", "Exists", "DoesNotExist"].into_iter();
            let operator = operators.find(|it| it.eq_ignore_ascii_case(&written.operator)).unwrap_or_default().into();
            Requirement::from_expression(&LabelRequirement { operator, ..written.clone() })
        });
        Self(exact.chain(expressions).flatten().collect())
    }

    /// For the namespaces whose clusters a mapping lets this Bundle target. `None` if it is not about the Bundle.
    pub(crate) fn of_mapping(mapping: &BundleNamespaceMapping, bundle: &Bundle) -> Result<Option<Self>> {
        let (Some(bundles), Some(namespaces)) = (&mapping.bundle_selector, &mapping.namespace_selector) else {
            return Ok(None);
        };
        Self::new(bundles)?.matches(bundle.labels()).then(|| Self::new(namespaces)).transpose()
    }

    pub fn matches(&self, labels: &StringMap) -> bool {
        self.0.iter().all(|Requirement { key, values, negated }| {
            labels.get(key).is_some_and(|value| values.is_empty() || values.contains(value)) != *negated
        })
    }
}

impl Requirement {
    fn from_expression(LabelRequirement { key, operator, values }: &LabelRequirement) -> Result<Self> {
        match (operator.as_str(), values.is_empty()) {
            ("In", false) | ("Exists", true) => Self::new(key, values.clone(), false),
            ("NotIn", false) | ("DoesNotExist", true) => Self::new(key, values.clone(), true),
            ("In" | "NotIn", true) => Err(invalid(format!("{operator} on {key:?} has no values; add some"))),
            ("Exists" | "DoesNotExist", false) => Err(invalid(format!("{operator} on {key:?} takes no values"))),
            _ => Err(invalid(format!("{operator:?} is not an operator; use In, NotIn, Exists or DoesNotExist"))),
        }
    }

    fn new(key: &str, values: Vec<String>, negated: bool) -> Result<Self> {
        let rule = "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
        if !is_key(key) {
            return Err(invalid(format!("{key:?} is not a label key; after an optional domain and '/', {rule}")));
        }
        match values.iter().find(|value| !value.is_empty() && !is_name(value)) {
            Some(value) => Err(invalid(format!("{value:?} is not a label value; {rule}"))),
            None => Ok(Self { key: key.to_owned(), values, negated }),
        }
    }
}

fn invalid(message: String) -> Failure {
    Failure::new(Reason::SpecInvalid, message)
}

fn is_key(key: &str) -> bool {
    let is_domain_part = |part: &str| is_word(part, "-") && !part.contains(char::is_uppercase);
    match key.split_once('/') {
        Some((prefix, name)) => prefix.len() <= MAX_PREFIX && prefix.split('.').all(is_domain_part) && is_name(name),
        None => is_name(key),
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME && is_word(text, "-_.")
}

/// Letters and digits, with `inner` allowed between them.
fn is_word(text: &str, inner: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_edge) && text.ends_with(is_edge) && text.chars().all(|c| is_edge(c) || inner.contains(c))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    fn selector(value: Value) -> Result<Selector> {
        Selector::new(&serde_json::from_value(value).unwrap())
    }

    fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }

    #[rstest]
    #[case::empty(json!({}), true)]
    #[case::all_labels(json!({"matchLabels": {"env": "prod", "example.com/blank": ""}}), true)]
    #[case::one_label_differs(json!({"matchLabels": {"env": "prod", "zone": "a"}}), false)]
    #[case::among(expression("env", "In", &["dev", "prod"]), true)]
    #[case::not_among(expression("env", "NotIn", &["prod"]), false)]
    #[case::absent_is_not_among(expression("zone", "NotIn", &["a"]), true)]
    #[case::exists(expression("zone", "Exists", &[]), false)]
    #[case::does_not_exist(expression("zone", "DoesNotExist", &[]), true)]
    fn labels_are_matched(#[case] spec: Value, #[case] matches: bool) {
        let labels = [("env", "prod"), ("example.com/blank", "")].map(|(key, value)| (key.into(), value.into()));
        assert_eq!(selector(spec).unwrap().matches(&labels.into()), matches);
    }

    #[rstest]
    #[case(expression("env", "in", &["prod"]), true)]
    #[case(expression("env", "in", &["dev"]), false)]
    #[case(expression("env", "Equals", &["dev"]), true)]
    #[case(json!({"matchLabels": {"env": "prod-*"}}), true)]
    #[case(json!({"matchLabels": {"env": "prod-*", "zone": "a"}}), false)]
    fn a_faulty_selector_may_mean(#[case] spec: Value, #[case] matches: bool) {
        let widest = Selector::widest(&serde_json::from_value(spec).unwrap());
        assert_eq!(widest.matches(&[("env".into(), "prod".into())].into()), matches);
    }

    #[rstest]
    #[case(expression("env", "in", &["a"]), "is not an operator")]
    #[case(expression("env", "In", &[]), "has no values")]
    #[case(expression("env", "Exists", &["a"]), "takes no values")]
    #[case(expression("Example.com/env", "Exists", &[]), "is not a label key")]
    #[case(expression("", "Exists", &[]), "is not a label key")]
    #[case(json!({"matchLabels": {"env": "prod-*"}}), "is not a label value")]
    fn an_invalid_selector_is_explained(#[case] spec: Value, #[case] words: &str) {
        let failure = selector(spec).unwrap_err();
        assert_eq!(failure.reason, Reason::SpecInvalid);
        assert!(failure.message().contains(words), "{failure}");
    }
}
