//! One conversation with a git server, over HTTP, SSH or the git daemon's protocol.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::rc::Rc;
use std::time::Duration;

use gix_packetline::PacketLineRef;
use reqwest::Method;
use url::Url;

use super::packets::{Message, Problem};
use super::protocol::{self, Greeting, NEWEST, PACKING_TIMEOUT, PackRequest};
use super::refs::Refs;
use super::ssh::SshCommand;
use super::{Address, Credentials, Origin, refusal, socket};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::http::{Login, Request, Response, SILENCE_TIMEOUT, Service, may_share_login};

const ADVERTISEMENT: &str = "application/x-git-upload-pack-advertisement";
const UPLOAD_PACK: &str = "git-upload-pack";
const NOT_GIT: &str = "from a git server";
/// Some servers speak the smart protocol only to an agent whose name starts like this.
const USER_AGENT: &str = concat!("git/2.0 (plimsoll/", env!("CARGO_PKG_VERSION"), ")");

pub struct Connection<'a> {
    origin: &'a Origin,
    link: Link,
    pub greeting: Greeting,
}

enum Link {
    Http { upload_pack: Url, login: Option<Login> },
    Ssh(SshCommand),
    Daemon(TcpStream),
}

impl<'a> Connection<'a> {
    pub fn open(origin: &'a Origin) -> Result<Self> {
        let failed = |problem| refusal::failure(&origin.address, problem, &[]);
        let (link, greeting) = match &origin.address {
            Address::Http { url, login } => open_http(origin, url, login.as_ref())?,
            Address::Ssh { user, server, path } => {
                let mut command = SshCommand::upload_pack(origin, user, server, path)?;
                let greeting = Greeting::read(&mut command).map_err(|problem| failed(command.explain(problem)))?;
                (Link::Ssh(command), greeting)
            }
            Address::Daemon { server, path } => {
                let request = format!("git-upload-pack {path}\0host={}\0\0{NEWEST}\0", server.host);
                let greet = |mut socket: TcpStream| {
                    socket.write_all(&Message::default().add(PacketLineRef::Data(request.as_bytes()))?.bytes())?;
                    Ok(socket)
                };
                let socket =
                    socket::direct(server).and_then(greet).map_err(|error| failed(Problem::Transport(error)))?;
                let greeting = Greeting::read(&socket).map_err(failed)?;
                (Link::Daemon(socket), greeting)
            }
        };
        Ok(Self { origin, link, greeting })
    }

    /// At least those that start with one of `prefixes`.
    pub fn refs(&mut self, prefixes: &[String]) -> Result<Rc<Refs>> {
        match &self.greeting.all_refs {
            Some(all) => Ok(all.clone()),
            // With no prefix, the server would list them all.
            None if prefixes.is_empty() => Ok(Rc::default()),
            None => self
                .ask(protocol::ask_for_refs(prefixes), SILENCE_TIMEOUT, |answer| protocol::read_refs(answer))
                .map(Rc::new),
        }
    }

    pub fn download(mut self, request: &PackRequest, pack: &mut dyn Write) -> Result<()> {
        self.ask(self.greeting.ask_for_pack(request), PACKING_TIMEOUT, |answer| protocol::read_pack(answer, pack))?;
        // In version 0, the pack ends the conversation.
        let is_open = self.greeting.is_version_2();
        self.end(is_open);
        Ok(())
    }

    /// Ends a conversation in which nothing is wanted. That has succeeded whether or not the server hears it.
    pub fn close(self) {
        self.end(true);
    }

    fn end(self, is_open: bool) {
        match self.link {
            Link::Ssh(mut command) => {
                if !is_open || protocol::say_goodbye(&mut command).is_ok() {
                    command.keep_session(self.origin);
                }
            }
            Link::Daemon(mut socket) if is_open => drop(protocol::say_goodbye(&mut socket)),
            Link::Daemon(_) | Link::Http { .. } => {}
        }
    }

    fn ask<T>(
        &mut self,
        request: io::Result<Vec<u8>>,
        patience: Duration,
        read: impl FnOnce(&mut dyn Read) -> Result<T, Problem>,
    ) -> Result<T> {
        let origin = self.origin;
        let failed = |problem| refusal::failure(&origin.address, problem, &[]);
        let request = request.map_err(|error| failed(Problem::Transport(error)))?;
        match &mut self.link {
            Link::Http { upload_pack, login } => {
                let mut post = request_to(origin, Method::POST, upload_pack, login.as_ref())
                    .header("content-type", "application/x-git-upload-pack-request")
                    .header("accept", "application/x-git-upload-pack-result");
                if self.greeting.is_version_2() {
                    post = post.header("git-protocol", NEWEST);
                }
                let mut response = send(origin, post.patience(patience).body(request))?;
                if is_page(&response) {
                    let page = response.beginning();
                    return Err(response.is_not(NOT_GIT, &page));
                }
                read_to_the_end(origin, response, login.as_ref(), read)
            }
            Link::Ssh(command) => {
                command.set_patience(patience);
                let answer = command.write_all(&request).map_err(Problem::Transport).and_then(|()| read(command));
                answer.map_err(|problem| failed(command.explain(problem)))
            }
            Link::Daemon(socket) => {
                let sent = socket.set_read_timeout(Some(patience)).and_then(|()| socket.write_all(&request));
                sent.map_err(Problem::Transport).and_then(|()| read(socket)).map_err(failed)
            }
        }
    }
}

fn request_to<'a>(origin: &'a Origin, method: Method, url: &Url, login: Option<&Login>) -> Request<'a> {
    Request::new(Service::Git, method, url, &origin.remote.tls)
        .login(login)
        .header("user-agent", USER_AGENT)
        .accept_gzip()
}

fn send(origin: &Origin, request: Request) -> Result<Response> {
    request.send().inspect_err(|failure| {
        if failure.reason == Reason::GitAuthFailed {
            origin.store.forget_app_login();
        }
    })
}

fn is_page(response: &Response) -> bool {
    response.header("content-type").is_some_and(|kind| kind.starts_with("text/html"))
}

/// A connection is used again only if its last answer was read to the end.
fn read_to_the_end<T>(
    origin: &Origin,
    response: Response,
    login: Option<&Login>,
    read: impl FnOnce(&mut dyn Read) -> Result<T, Problem>,
) -> Result<T> {
    let failed = |problem| -> Failure {
        refusal::failure(&origin.address, problem, &login.map(Login::secrets).unwrap_or_default())
    };
    let mut body = BufReader::with_capacity(64 << 10, response);
    let value = read(&mut body).map_err(failed)?;
    io::BufRead::fill_buf(&mut body).ok();
    Ok(value)
}

fn open_http(origin: &Origin, url: &Url, login_in_url: Option<&Login>) -> Result<(Link, Greeting)> {
    let login = match &origin.remote.credentials {
        Credentials::Basic(login) => Some(login.clone()),
        Credentials::GitHubApp(app) => Some(origin.store.app_login(|| app.token(url, &origin.remote.tls))?),
        Credentials::None | Credentials::Ssh(_) => login_in_url.cloned(),
    };
    let below = |path: &str| {
        let mut below = url.clone();
        below.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        below
    };
    if let Some(capabilities) = origin.capabilities.clone() {
        return Ok((Link::Http { upload_pack: below(UPLOAD_PACK), login }, Greeting::from_lasting(capabilities)));
    }
    let mut listing = below("info/refs");
    listing.query_pairs_mut().append_pair("service", UPLOAD_PACK);
    let request = request_to(origin, Method::GET, &listing, login.as_ref()).header("git-protocol", NEWEST);
    let mut response = send(origin, request)?;
    if !response.header("content-type").is_some_and(|kind| kind.starts_with(ADVERTISEMENT)) {
        let page = if is_page(&response) { response.beginning() } else { Vec::new() };
        return Err(response.is_not(NOT_GIT, &page));
    }
    // A repository that has moved is asked for the rest at its new place.
    let mut upload_pack = response.url().join("../git-upload-pack").map_err(|_| response.is_not(NOT_GIT, &[]))?;
    let login = login.filter(|login| login.may_go(url, &upload_pack));
    if may_share_login(url, &upload_pack) {
        upload_pack.set_query(url.query());
    }
    let greeting = read_to_the_end(origin, response, login.as_ref(), |body| Greeting::read(body))?;
    origin.store.set_capabilities(greeting.lasting().filter(|_| upload_pack == below(UPLOAD_PACK)));
    Ok((Link::Http { upload_pack, login }, greeting))
}
