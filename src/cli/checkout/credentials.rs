//! The flags that stand in for a GitRepo's Helm Secret.

use std::path::PathBuf;

use clap::Args;

use super::{like_fleet, read_file};
use crate::cli::output;
use crate::error_handling::Result;
use crate::source::chart::{Access, AccessByPath, Scope};
use crate::source::git::{Credentials, KnownHosts};
use crate::source::http::{Login, Tls};

#[derive(Debug, Args)]
#[command(next_help_heading = "Chart downloads")]
pub struct ChartFlags {
    /// The user for chart repositories and registries
    #[arg(long, env = "HELM_USERNAME")]
    username: Option<String>,
    /// A file with that user's password
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// A file of certificate authorities to trust, in PEM
    #[arg(long, value_name = "FILE")]
    cacerts_file: Option<PathBuf>,
    /// A key for charts in git. Hosts are checked against FLEET_KNOWN_HOSTS, or else ~/.ssh/known_hosts
    #[arg(long, value_name = "FILE")]
    ssh_privatekey_file: Option<PathBuf>,
    /// Credentials go only to the URLs that match this; without it, to none
    #[arg(long, value_name = "REGEX", default_value = "", hide_default_value = true)]
    helm_repo_url_regex: String,
    /// A file with credentials for each path, as in helmSecretNameForPaths
    #[arg(long, value_name = "FILE")]
    helm_credentials_by_path_file: Option<PathBuf>,
    /// Speak to OCI registries without TLS
    #[arg(long)]
    helm_basic_http: bool,
    /// Accept any certificate
    #[arg(long)]
    helm_insecure_skip_tls: bool,
}

impl ChartFlags {
    pub fn access(&self) -> Result<AccessByPath> {
        let read = |flag, path: &Option<PathBuf>| path.as_deref().map(|path| read_file(flag, path)).transpose();
        let mut user = self.username.as_ref().filter(|user| !user.is_empty());
        if user.is_some() && self.password_file.is_none() {
            user = None;
            output::print_warning("--username or HELM_USERNAME has no effect without --password-file");
        }
        let password = read("--password-file", &self.password_file)?.unwrap_or_default();
        let password = String::from_utf8_lossy(&password);
        let mut by_path = match read("--helm-credentials-by-path-file", &self.helm_credentials_by_path_file)? {
            Some(text) => AccessByPath::parse(&text).map_err(|it| it.context("--helm-credentials-by-path-file"))?,
            None => AccessByPath::from(Access {
                login: user.map(|user| Login::new(user, password.trim_end_matches(['\r', '\n']))),
                ssh_key: read("--ssh-privatekey-file", &self.ssh_privatekey_file)?
                    .map(|pem| Credentials::ssh_key(&pem))
                    .transpose()?,
                tls: Tls { ca_bundle: Vec::new(), insecure: self.helm_insecure_skip_tls },
                plain_http: self.helm_basic_http,
                ..Access::default()
            }),
        };
        let authorities = read("--cacerts-file", &self.cacerts_file)?.unwrap_or_default();
        let (scope, hosts) = (Scope::from_regex(&self.helm_repo_url_regex)?, users_known_hosts().unwrap_or_default());
        for access in by_path.each_mut() {
            access.scope = scope.clone();
            access.fall_back_on_ca(&authorities);
            if access.known_hosts.is_empty() {
                access.known_hosts = hosts.clone();
            }
        }
        Ok(by_path)
    }
}

pub(super) fn users_known_hosts() -> Option<KnownHosts> {
    if let Some(text) = like_fleet::variable("FLEET_KNOWN_HOSTS") {
        return Some(KnownHosts::parse(&text));
    }
    let path = PathBuf::from(std::env::var_os("HOME")?).join(".ssh/known_hosts");
    Some(KnownHosts::parse(&std::fs::read_to_string(path).ok()?))
}
