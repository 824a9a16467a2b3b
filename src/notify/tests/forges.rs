//! Where a status goes.

use rstest::rstest;

use crate::api::Forge::{self, *};
use crate::api::NotifierSpec;
use crate::error_handling::Result;
use crate::notify::forge::Site;
use crate::source::git::Address;

fn site(forge: Option<Forge>, api_url: &str, repositories: &[&str]) -> Result<Option<Site>> {
    let repositories = Vec::from_iter(repositories.iter().map(|url| Address::parse(url).unwrap()));
    Site::of(&NotifierSpec { forge, api_url: api_url.into(), ..NotifierSpec::default() }, None, &repositories)
}

const AZURE: &str =
    "https://dev.azure.com/org/My%20Project/_apis/git/repositories/app/commits/c/statuses?api-version=7.1";

#[rstest]
#[case(None, "", "git@github.com:org/app.git", "https://api.github.com/repos/org/app/statuses/c")]
#[case(None, "", "https://corp.ghe.com/org/app", "https://api.corp.ghe.com/repos/org/app/statuses/c")]
#[case(
    None,
    "https://api.github.com",
    "ssh://git@ssh.github.com:443/org/app",
    "https://api.github.com/repos/org/app/statuses/c"
)]
#[case(Some(GitHub), "", "git@git.example:org/app", "https://git.example/api/v3/repos/org/app/statuses/c")]
#[case(None, "", "https://gitlab.com/a/b/app.git/", "https://gitlab.com/api/v4/projects/a%2Fb%2Fapp/statuses/c")]
#[case(
    Some(GitLab),
    "https://x.example/lab/api/v4/",
    "https://x.example/lab/a/app",
    "https://x.example/lab/api/v4/projects/a%2Fapp/statuses/c"
)]
#[case(
    Some(GitLab),
    "https://x.example/lab/api/v4",
    "git@x.example:lab/app",
    "https://x.example/lab/api/v4/projects/lab%2Fapp/statuses/c"
)]
#[case(
    Some(Gitea),
    "",
    "http://me:pw@x.example:3000/git/org/app.git",
    "http://x.example:3000/git/api/v1/repos/org/app/statuses/c"
)]
#[case(
    Some(Gitea),
    "https://x.example",
    "https://y.example/org/a%2F..%3Fb",
    "https://x.example/api/v1/repos/org/a%2F..%3Fb/statuses/c"
)]
#[case(
    None,
    "",
    "https://me@bitbucket.org/ws/app.git",
    "https://api.bitbucket.org/2.0/repositories/ws/app/commit/c/statuses/build"
)]
#[case(
    Some(BitbucketServer),
    "",
    "https://x.example/bb/scm/key/app.git",
    "https://x.example/bb/rest/api/latest/projects/key/repos/app/commits/c/builds"
)]
#[case(None, "", "https://org@dev.azure.com/org/My%20Project/_git/app", AZURE)]
#[case(None, "", "git@ssh.dev.azure.com:v3/org/My%20Project/app", AZURE)]
#[case(None, "", "org@vs-ssh.visualstudio.com:v3/org/My%20Project/app", AZURE)]
#[case(None, "", "https://org.visualstudio.com/DefaultCollection/My%20Project/_git/app", AZURE)]
#[case(None, "https://dev.azure.com/org", "https://dev.azure.com/org/My%20Project/_git/app", AZURE)]
#[case(
    None,
    "",
    "https://dev.azure.com/org/_git/app",
    "https://dev.azure.com/org/app/_apis/git/repositories/app/commits/c/statuses?api-version=7.1"
)]
#[case(
    Some(AzureDevOps),
    "",
    "https://x.example/tfs/DefaultCollection/p/_git/app",
    "https://x.example/tfs/DefaultCollection/p/_apis/git/repositories/app/commits/c/statuses?api-version=7.1"
)]
fn the_url_is_worked_out(
    #[case] forge: Option<Forge>,
    #[case] api: &str,
    #[case] repository: &str,
    #[case] expected: &str,
) {
    let (site, address) = (site(forge, api, &[repository]).unwrap().unwrap(), Address::parse(repository).unwrap());
    assert!(site.serves(&address));
    assert_eq!(site.statuses(&address, "c").unwrap().as_str(), expected);
    // As it is read back to close a status.
    assert_eq!(site.statuses(&Address::parse(&address.to_string()).unwrap(), "c").unwrap().as_str(), expected);
}

#[rstest]
#[case::two_public_hosts(None, "", &["https://github.com/a/b", "https://gitlab.com/a/b"], "may be for")]
#[case::a_stranger_beside_a_public_host(Some(GitHub), "", &["https://github.com/a/b", "https://x.example/a/b"], "may be for")]
#[case::another_port(Some(Gitea), "", &["https://x.example/a/b", "https://x.example:8443/a/b"], "may be for")]
#[case::an_unknown_host(None, "", &["https://x.example/a/b"], "set spec.forge")]
#[case::an_unknown_api(None, "https://x.example/api", &[], "set spec.forge")]
#[case::a_login_in_the_spec(Some(Gitea), "https://me:pw@x.example", &[], "no login")]
fn a_token_goes_nowhere_in_doubt(
    #[case] forge: Option<Forge>,
    #[case] api: &str,
    #[case] urls: &[&str],
    #[case] words: &str,
) {
    let failure = site(forge, api, urls).unwrap_err();
    assert!(failure.message().contains(words), "{failure}");
}

#[test]
fn a_forge_that_was_found_stays_whatever_gitrepos_come() {
    let first = site(Some(Gitea), "", &["git@x.example:a/b", "https://x.example:3000/a/c"]).unwrap().unwrap();
    let (spec, stranger) = (
        NotifierSpec { forge: Some(Gitea), ..NotifierSpec::default() },
        Address::parse("https://y.example/a/b").unwrap(),
    );
    let later = Site::of(&spec, first.found(1).as_ref(), std::slice::from_ref(&stranger)).unwrap().unwrap();
    assert_eq!((later.api.as_str(), later.serves(&stranger)), ("https://x.example:3000/api/v1", false));
}
