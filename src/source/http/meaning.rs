//! What a server meant by its answer. Servers use one status for very different things, so their words count too.

use super::words::say;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    /// It wants fewer requests.
    Limited,
    /// It has trouble that passes.
    Busy,
    /// It wants other credentials.
    Login,
    Missing,
    TooLarge,
    /// A rule of its own forbids the request, whoever makes it.
    Forbidden,
}

const LIMITS: &[&str] = &["rate limit", "rate limited", "too many requests", "toomanyrequests"];
/// Harbor calls a quota an upper limit, and Nexus calls pushing a tag again updating assets.
const RULES: &[&str] = &["immutable", "quota", "upper limit", "does not allow updating assets"];
const TRANSIENT: &[&str] = &["maintenance", "temporarily unavailable", "try again later", "read only mode"];
/// An upload was lost or damaged, and the next one starts anew.
const LOST_UPLOAD: &[&str] = &["blob_upload_unknown", "blob_upload_invalid", "manifest_blob_unknown", "digest_invalid"];
const SIGN_IN: &[&str] = &["sign in", "sign-in", "signin", "log in", "login", "single sign-on", "saml", "sso"];
const CREDENTIALS: &[&str] =
    &["password", "passwords", "token", "tokens", "credentials", "authentication", "unauthorized"];
const UNKNOWN: &[&str] = &["name_unknown", "manifest_unknown"];

/// `has_limit_header` is whether a header says that requests are being limited.
pub(super) fn of_refusal(status: u16, words: &str, has_limit_header: bool) -> Meaning {
    let says = |phrases| say(words, phrases);
    match status {
        429 => Meaning::Limited,
        401 => Meaning::Login,
        407 => Meaning::Forbidden,
        413 => Meaning::TooLarge,
        400 | 404 if says(LOST_UPLOAD) => Meaning::Busy,
        // Forges hide a private repository so, and add hints about logins to every such answer.
        404 => Meaning::Missing,
        403 if has_limit_header => Meaning::Limited,
        400..500 if says(LIMITS) => Meaning::Limited,
        400..=500 if says(RULES) => Meaning::Forbidden,
        408 | 421 | 425 | 499 => Meaning::Busy,
        400..500 if says(TRANSIENT) => Meaning::Busy,
        403 => Meaning::Login,
        400..500 if says(SIGN_IN) || says(CREDENTIALS) => Meaning::Login,
        400..500 if status == 410 || says(UNKNOWN) => Meaning::Missing,
        400..500 => Meaning::Forbidden,
        _ => Meaning::Busy,
    }
}

/// For a success that is a web page in place of what was asked for. `led_to` is the path that a redirect led to.
pub(super) fn of_page(status: u16, title: &str, led_to: &str) -> Meaning {
    let is_sign_in_path = led_to.split('/').any(|part| say(&part.replace('_', " "), SIGN_IN));
    // Azure DevOps gives its sign-in page with 203.
    if status == 203 || say(title, SIGN_IN) || is_sign_in_path { Meaning::Login } else { Meaning::Busy }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::Meaning::*;
    use super::*;

    #[rstest]
    #[case(403, "The organization has enabled or enforced SAML SSO.", Login)]
    #[case(403, "API rate limit exceeded for installation ID 7.", Limited)]
    #[case(403, "DENIED: Quota has been exceeded on namespace", Forbidden)]
    #[case(403, "DENIED: adding 1 MiB will exceed the configured upper limit of 2 MiB", Forbidden)]
    #[case(403, "DENIED: no access to team/quota or quota-operator", Login)]
    #[case(403, "The system is in read only mode.", Busy)]
    #[case(410, "App passwords are deprecated and must be replaced with API tokens.", Login)]
    #[case(410, "", Missing)]
    #[case(404, "If it is private, check your credentials.", Missing)]
    #[case(404, "BLOB_UPLOAD_UNKNOWN: blob upload unknown to registry", Busy)]
    #[case(400, "TAG_INVALID: it cannot be overwritten because the repository is immutable.", Forbidden)]
    #[case(400, "NAME_UNKNOWN: no such repository", Missing)]
    #[case(400, "The plain HTTP request was sent to HTTPS port", Forbidden)]
    #[case(412, "PRECONDITION: 'app:latest' configured as immutable.", Forbidden)]
    #[case(500, "configured as immutable", Forbidden)]
    #[case(500, "authentication backend is down", Busy)]
    #[case(503, "quota service is down", Busy)]
    #[case(408, "", Busy)]
    fn the_words_decide_where_the_status_does_not(#[case] status: u16, #[case] words: &str, #[case] meant: Meaning) {
        assert_eq!(of_refusal(status, words, false), meant);
    }

    #[rstest]
    #[case(203, "", "", Login)]
    #[case(200, "Sign in · GitLab", "", Login)]
    #[case(200, "Welcome", "/users/sign_in", Login)]
    #[case(200, "Down for maintenance", "/maintenance.html", Busy)]
    fn a_page_asks_for_a_login_or_passes(
        #[case] status: u16,
        #[case] title: &str,
        #[case] led_to: &str,
        #[case] meant: Meaning,
    ) {
        assert_eq!(of_page(status, title, led_to), meant);
    }
}
