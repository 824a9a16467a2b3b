//! What a namespace's Policies and GitRepoRestrictions allow. Lists add up, and the first default by name wins.

use std::sync::Arc;

use regex::RegexBuilder;

use super::context::Context;
use crate::api::{BundleSpec, GitRepoRestriction, GitRepoSpec, HelmOpSpec, LabelSelector, Policy, Reason, Verify};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Subscription};

const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;
const IS_FORBIDDEN: &str = "is not allowed by a Policy or GitRepoRestriction in this namespace";

#[derive(Default)]
pub struct Rules {
    policies: Vec<Arc<Policy>>,
    restrictions: Vec<Arc<GitRepoRestriction>>,
}

/// Calls `wake` with the namespace whose rules have changed.
pub fn on_change(context: &Context, wake: impl Fn(&str) + Clone + Send + Sync + 'static) -> [Subscription; 2] {
    let wake_too = wake.clone();
    [
        context.policies.on_change(move |old, new| new.or(old).iter().for_each(|it| wake(&Key::of(*it).namespace))),
        context
            .restrictions
            .on_change(move |old, new| new.or(old).iter().for_each(|it| wake_too(&Key::of(*it).namespace))),
    ]
}

impl Rules {
    /// Fails if a rule cannot be read: what it would forbid is then unknown.
    pub fn of(context: &Context, namespace: &str) -> Result<Self> {
        let (policies, restrictions) =
            (context.policies.in_namespace(namespace), context.restrictions.in_namespace(namespace));
        policies.iter().try_for_each(|it| context.policies.check_decoded(&Key::of(&**it)))?;
        restrictions.iter().try_for_each(|it| context.restrictions.check_decoded(&Key::of(&**it)))?;
        Ok(Self { policies, restrictions })
    }

    pub(crate) fn new(policies: Vec<Arc<Policy>>, restrictions: Vec<Arc<GitRepoRestriction>>) -> Self {
        Self { policies, restrictions }
    }

    pub(crate) fn of_policies(policies: Vec<Policy>) -> Self {
        Self { policies: policies.into_iter().map(Arc::new).collect(), restrictions: Vec::new() }
    }

    /// Fills in defaults, in this copy only, and checks the result.
    pub fn admit_git_repo(&self, spec: &mut GitRepoSpec) -> Result<()> {
        let old = || self.restrictions.iter();
        let new = || self.policies.iter().filter_map(|policy| policy.git_repo.as_ref());
        let accounts = old().map(|it| &it.default_service_account).chain(new().map(|it| &it.default_service_account));
        default_to(&mut spec.service_account, accounts);
        let secrets =
            old().map(|it| &it.default_client_secret_name).chain(new().map(|it| &it.default_client_secret_name));
        default_to(&mut spec.client_secret_name, secrets);

        self.check_account(&spec.service_account, true)?;
        let secrets = old().flat_map(|it| &it.allowed_client_secret_names);
        let secrets = secrets.chain(new().flat_map(|it| &it.allowed_client_secret_names));
        check_listed("clientSecretName", &spec.client_secret_name, secrets)?;
        self.admit_verify(&mut spec.verify)?;
        let patterns = old().flat_map(|it| &it.allowed_repo_patterns).cloned();
        check_matches(
            "repo",
            &spec.repo,
            patterns.chain(new().flat_map(|it| &it.allowed_repo_patterns).map(anchored)),
        )?;

        let namespaces = || old().flat_map(|it| &it.allowed_target_namespaces);
        if spec.target_namespace.is_empty() && (namespaces().next().is_some() || self.namespace_selector().is_some()) {
            return Err(violation("a GitRepoRestriction limits the target namespaces; set spec.targetNamespace"));
        }
        check_listed("targetNamespace", &spec.target_namespace, namespaces())
    }

    /// Fills in defaults, in this copy only, and checks the result.
    pub fn admit_helm_op(&self, spec: &mut HelmOpSpec) -> Result<()> {
        let rules = || self.policies.iter().filter_map(|policy| policy.helm_op.as_ref());
        default_to(&mut spec.bundle.options.service_account, rules().map(|it| &it.default_service_account));
        default_to(&mut spec.helm_secret_name, rules().map(|it| &it.default_helm_secret_name));

        self.check_accounts(&spec.bundle, false)?;
        check_listed("helmSecretName", &spec.helm_secret_name, rules().flat_map(|it| &it.allowed_helm_secret_names))?;
        let options = std::iter::once(&spec.bundle.options).chain(spec.bundle.targets.iter().map(|it| &it.options));
        options.filter_map(|options| options.helm.as_ref()).try_for_each(|helm| {
            check_matches(
                "helm.repo",
                &helm.repo,
                rules().flat_map(|it| &it.allowed_helm_repo_patterns).map(anchored),
            )?;
            check_matches("helm.chart", &helm.chart, rules().flat_map(|it| &it.allowed_chart_patterns).map(anchored))
        })
    }

    pub fn admit_bundle(&self, spec: &BundleSpec, is_from_git: bool) -> Result<Imposed> {
        // Restrictions count too, or a fleet.yaml could name an account that its GitRepo may not.
        self.check_accounts(spec, is_from_git)?;
        let may_create = !self.requires_account() || self.policies.iter().any(|it| it.allow_namespace_creation);
        Ok(Imposed {
            create_namespace: (!may_create).then_some(false),
            namespace_selector: self.namespace_selector().filter(|_| is_from_git),
        })
    }

    pub(crate) fn admit_verify(&self, verify: &mut Option<Verify>) -> Result<()> {
        let rules = || self.policies.iter().filter_map(|policy| policy.git_repo.as_ref());
        let mut secret_name = verify.as_ref().map(|verify| verify.secret_name.clone()).unwrap_or_default();
        default_to(&mut secret_name, rules().map(|it| &it.default_verify_secret_name));
        if secret_name.is_empty() && rules().any(|it| it.require_verify) {
            return Err(violation("a Policy requires signed commits; set spec.verify.secretName"));
        }
        check_listed("verify.secretName", &secret_name, rules().flat_map(|it| &it.allowed_verify_secret_names))?;
        if !secret_name.is_empty() {
            *verify = Some(Verify { secret_name });
        }
        Ok(())
    }

    fn check_accounts(&self, spec: &BundleSpec, is_from_git: bool) -> Result<()> {
        self.check_account(&spec.options.service_account, is_from_git)?;
        let named = spec.targets.iter().map(|target| &target.options.service_account);
        named.filter(|account| !account.is_empty()).try_for_each(|account| self.check_account(account, is_from_git))
    }

    fn check_account(&self, account: &str, is_from_git: bool) -> Result<()> {
        if account.is_empty() && self.requires_account() {
            return Err(violation("a Policy requires a service account; set spec.serviceAccount"));
        }
        let restricted = self.restrictions.iter().filter(|_| is_from_git).flat_map(|it| &it.allowed_service_accounts);
        let allowed = restricted.chain(self.policies.iter().flat_map(|it| &it.allowed_service_accounts));
        check_listed("serviceAccount", account, allowed)
    }

    fn requires_account(&self) -> bool {
        self.policies.iter().any(|policy| policy.require_service_account)
    }

    fn namespace_selector(&self) -> Option<LabelSelector> {
        let selectors = self.restrictions.iter().filter_map(|it| it.allowed_target_namespace_selector.clone());
        selectors.reduce(|mut all, next| {
            all.match_labels.extend(next.match_labels);
            all.match_expressions.extend(next.match_expressions);
            all
        })
    }
}

/// Options that the rules set on every deployment of a Bundle.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Imposed {
    create_namespace: Option<bool>,
    namespace_selector: Option<LabelSelector>,
}

impl Imposed {
    pub fn apply(&self, spec: &mut BundleSpec) {
        spec.options.create_namespace = self.create_namespace.or(spec.options.create_namespace);
        if self.namespace_selector.is_some() {
            spec.options.allowed_target_namespace_selector.clone_from(&self.namespace_selector);
        }
    }
}

fn default_to<'a>(value: &mut String, mut defaults: impl Iterator<Item = &'a String>) {
    if value.is_empty() {
        *value = defaults.find(|default| !default.is_empty()).cloned().unwrap_or_default();
    }
}

fn check_listed<'a>(field: &str, value: &str, allowed: impl Iterator<Item = &'a String>) -> Result<()> {
    let allowed: Vec<&str> = allowed.map(String::as_str).collect();
    if value.is_empty() || allowed.is_empty() || allowed.contains(&value) {
        return Ok(());
    }
    Err(violation(&format!("{field} {value:?} {IS_FORBIDDEN}; use one of: {}", allowed.join(", "))))
}

fn anchored(pattern: impl AsRef<str>) -> String {
    format!("^(?:{})$", pattern.as_ref())
}

fn check_matches(field: &str, value: &str, patterns: impl Iterator<Item = String>) -> Result<()> {
    let patterns: Vec<String> = patterns.collect();
    if value.is_empty() || patterns.is_empty() {
        return Ok(());
    }
    // A pattern that does not compile allows nothing, and shows in the list below.
    let matches = |pattern: &String| {
        RegexBuilder::new(pattern)
            .size_limit(MAX_COMPILED_PATTERN_BYTES)
            .build()
            .is_ok_and(|regex| regex.is_match(value))
    };
    if patterns.iter().any(matches) {
        return Ok(());
    }
    Err(violation(&format!("{field} {value:?} {IS_FORBIDDEN}; it must match {}", patterns.join(" or "))))
}

fn violation(message: &str) -> Failure {
    Failure::new(Reason::PolicyViolation, message)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn rules(policy: Value, restriction: Value) -> Rules {
        Rules { policies: vec![from_value(policy).unwrap()], restrictions: vec![from_value(restriction).unwrap()] }
    }

    #[rstest]
    #[case::no_rules(json!({}), json!({}), None)]
    #[case::account_required(json!({ "requireServiceAccount": true }), json!({}), Some("requires a service account"))]
    #[case::default_account(json!({ "requireServiceAccount": true }), json!({ "defaultServiceAccount": "a" }), None)]
    #[case::default_not_allowed(
        json!({ "allowedServiceAccounts": ["b"] }),
        json!({ "defaultServiceAccount": "a" }),
        Some("serviceAccount \"a\"")
    )]
    #[case::restriction_matches_anywhere(json!({}), json!({ "allowedRepoPatterns": ["git.test"] }), None)]
    #[case::policy_matches_the_whole(json!({ "gitRepo": { "allowedRepoPatterns": ["git.test"] } }), json!({}), Some("repo"))]
    #[case::signatures_required(json!({ "gitRepo": { "requireVerify": true } }), json!({}), Some("signed commits"))]
    #[case::default_signers(json!({ "gitRepo": { "requireVerify": true, "defaultVerifySecretName": "a" } }), json!({}), None)]
    #[case::signers_not_allowed(
        json!({ "gitRepo": { "defaultVerifySecretName": "a", "allowedVerifySecretNames": ["b"] } }),
        json!({}),
        Some("verify.secretName \"a\"")
    )]
    #[case::bad_pattern(json!({}), json!({ "allowedRepoPatterns": ["("] }), Some("must match ("))]
    #[case::namespace_needed(json!({}), json!({ "allowedTargetNamespaces": ["a"] }), Some("targetNamespace"))]
    fn a_git_repo_is_judged(#[case] policy: Value, #[case] restriction: Value, #[case] refusal: Option<&str>) {
        let mut spec = GitRepoSpec { repo: "https://git.test/app".into(), ..GitRepoSpec::default() };
        match (rules(policy, restriction).admit_git_repo(&mut spec), refusal) {
            (Ok(()), None) => {}
            (Err(failure), Some(words)) => assert!(failure.message().contains(words), "{failure}"),
            (result, _) => panic!("{result:?}"),
        }
    }

    #[rstest]
    #[case::policy(json!({ "allowedServiceAccounts": ["a"] }), json!({}))]
    #[case::restriction(json!({}), json!({ "allowedServiceAccounts": ["a"] }))]
    fn a_target_cannot_name_a_forbidden_account(#[case] policy: Value, #[case] restriction: Value) {
        let spec = from_value(json!({ "serviceAccount": "a", "targets": [{ "serviceAccount": "admin" }] })).unwrap();
        assert_eq!(rules(policy, restriction).admit_bundle(&spec, true).unwrap_err().reason, Reason::PolicyViolation);
    }

    #[test]
    fn requiring_an_account_stops_namespace_creation() {
        let mut spec = from_value(json!({ "serviceAccount": "a", "createNamespace": true })).unwrap();
        rules(json!({ "requireServiceAccount": true }), json!({})).admit_bundle(&spec, false).unwrap().apply(&mut spec);
        assert_eq!(spec.options.create_namespace, Some(false));
    }
}
