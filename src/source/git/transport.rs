//! One conversation with a git server, over HTTP, SSH or the git daemon's protocol.

use std::io::{self, BufReader, Write};
use std::net::TcpStream;

use reqwest::Method;
use url::Url;

use super::protocol::{self, PackRequest, Problem};
use super::refs::Refs;
use super::ssh::{self, SshCommand};
use super::{Address, Credentials, Origin};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::http::{Login, Request, Response, Service, may_share_login};

const ADVERTISEMENT: &str = "application/x-git-upload-pack-advertisement";
/// Some servers speak the smart protocol only to an agent whose name starts like this.
const USER_AGENT: &str = concat!("git/2.0 (plimsoll/", env!("CARGO_PKG_VERSION"), ")");

pub struct Connection<'a> {
    origin: &'a Origin,
    link: Link,
}

enum Link {
    Http { upload_pack: Url, login: Option<Login> },
    Ssh(SshCommand),
    Daemon(TcpStream),
}

impl<'a> Connection<'a> {
    pub fn open(origin: &'a Origin) -> Result<(Self, Refs)> {
        let failed = |problem| failure(&origin.address, problem);
        let (link, refs) = match &origin.address {
            Address::Http { url, login } => open_http(origin, url, login.as_ref())?,
            Address::Ssh { user, server, path } => {
                let mut command = SshCommand::upload_pack(origin, user, server, path)?;
                let refs = protocol::read_refs(&mut command).map_err(|problem| failed(command.explain(problem)))?;
                (Link::Ssh(command), refs)
            }
            Address::Daemon { server, path } => {
                let greeting = protocol::packet(&format!("git-upload-pack {path}\0host={}\0", server.host));
                let socket = ssh::connect_directly(&server.host, server.port)
                    .and_then(|mut socket| socket.write_all(greeting.as_bytes()).map(|()| socket))
                    .map_err(|error| failed(Problem::Transport(error)))?;
                let refs = protocol::read_refs(&socket).map_err(failed)?;
                (Link::Daemon(socket), refs)
            }
        };
        Ok((Self { origin, link }, refs))
    }

    pub fn download(mut self, refs: &Refs, request: &PackRequest, pack: &mut dyn Write) -> Result<()> {
        let request = request.encode(refs);
        let outcome = match &mut self.link {
            Link::Http { upload_pack, login } => {
                let response = Request::new(Service::Git, Method::POST, upload_pack, &self.origin.remote.tls)
                    .login(login.as_ref())
                    .header("user-agent", USER_AGENT)
                    .header("content-type", "application/x-git-upload-pack-request")
                    .header("accept", "application/x-git-upload-pack-result")
                    .body(request)
                    .send()?;
                read_to_the_end(response, |body| protocol::read_pack(body, pack))
            }
            Link::Ssh(command) => converse(command, &request, pack).map_err(|problem| command.explain(problem)),
            Link::Daemon(socket) => converse(socket, &request, pack),
        };
        outcome.map_err(|problem| failure(&self.origin.address, problem))?;
        if let Link::Ssh(command) = self.link {
            command.keep_session(self.origin);
        }
        Ok(())
    }

    /// Ends a conversation in which nothing is wanted. That has succeeded whether or not the server hears it.
    pub fn close(self) {
        match self.link {
            Link::Http { .. } => {}
            Link::Ssh(mut command) => {
                if protocol::say_goodbye(&mut command).is_ok() {
                    command.keep_session(self.origin);
                }
            }
            Link::Daemon(mut socket) => drop(protocol::say_goodbye(&mut socket)),
        }
    }
}

fn converse(stream: &mut (impl io::Read + Write), request: &[u8], pack: &mut dyn Write) -> Result<(), Problem> {
    stream.write_all(request).map_err(Problem::Transport)?;
    protocol::read_pack(stream, pack)
}

/// A connection is used again only if its last answer was read to the end.
fn read_to_the_end<T>(
    response: Response,
    read: impl FnOnce(&mut BufReader<Response>) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let mut body = BufReader::with_capacity(64 << 10, response);
    let value = read(&mut body)?;
    io::BufRead::fill_buf(&mut body).ok();
    Ok(value)
}

fn open_http(origin: &Origin, url: &Url, login_in_url: Option<&Login>) -> Result<(Link, Refs)> {
    let login = match &origin.remote.credentials {
        Credentials::Basic(login) => Some(login.clone()),
        Credentials::GitHubApp(app) => Some(origin.store.app_login(|| app.token(url, &origin.remote.tls))?),
        Credentials::None | Credentials::Ssh(_) => login_in_url.cloned(),
    };
    let mut listing = url.clone();
    listing.set_path(&format!("{}/info/refs", url.path().trim_end_matches('/')));
    listing.query_pairs_mut().append_pair("service", "git-upload-pack");
    let request = Request::get(Service::Git, &listing, &origin.remote.tls).header("user-agent", USER_AGENT);
    let response = request.login(login.as_ref()).send().inspect_err(|failure| {
        if failure.reason == Reason::GitAuthFailed {
            origin.store.forget_app_login();
        }
    })?;

    let failed = |problem| failure(&origin.address, problem);
    if !response.header("content-type").is_some_and(|kind| kind.starts_with(ADVERTISEMENT)) {
        return Err(failed(Problem::NotGit));
    }
    // A repository that has moved is asked for the pack at its new place.
    let mut upload_pack = response.url().join("../git-upload-pack").map_err(|_| failed(Problem::NotGit))?;
    let login = login.filter(|_| may_share_login(url, &upload_pack));
    if may_share_login(url, &upload_pack) {
        upload_pack.set_query(url.query());
    }
    let refs = read_to_the_end(response, |body| protocol::read_refs(body)).map_err(failed)?;
    Ok((Link::Http { upload_pack, login }, refs))
}

fn failure(address: &Address, problem: Problem) -> Failure {
    let (reason, message) = match problem {
        Problem::Transport(error) => return address.unreachable(transport_cause(&error)),
        Problem::Refused(words) => (reason_of_refusal(&words), format!("the server said: {words}")),
        // Proxies and maintenance pages answer like this for a while.
        Problem::NotGit => (Reason::GitUnreachable, "the answer is not from a git server; check the URL".into()),
        Problem::Unsupported(what) => (Reason::Unsupported, format!("{what} are not supported")),
        Problem::TooLarge { what, limit } => {
            (Reason::ContentTooLarge, format!("the {what} is larger than the limit of {} MiB", limit >> 20))
        }
        Problem::Storage(error) => return super::store::unavailable(error),
        Problem::Stopped(failure) => return failure.context(address),
    };
    Failure::new(reason, format!("{address}: {message}"))
}

pub fn transport_cause(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => "timed out".into(),
        io::ErrorKind::UnexpectedEof => "the server hung up".into(),
        _ => crate::error_handling::with_causes(error),
    }
}

/// Outside HTTP, git has no status codes; only the server's words tell.
fn reason_of_refusal(words: &str) -> Reason {
    const MISSING: &[&str] =
        &["not found", "not be found", "cannot find", "not exist", "not appear to be a git", "not exported"];
    const REFUSED: &[&str] = &["denied", "unauthorized", "not authorized", "permission", "not allowed"];
    let words = words.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    if says(&["not our ref", "not valid"]) {
        Reason::RevisionNotFound
    } else if says(MISSING) {
        Reason::GitRepoNotFound
    } else if says(REFUSED) {
        Reason::GitAuthFailed
    } else {
        Reason::GitUnreachable
    }
}
