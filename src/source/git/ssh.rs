//! Runs git-upload-pack over SSH. Sessions are kept, because logging in costs far more than a fetch.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ssh2::{Channel, ErrorCode, MethodType, Session};

use super::address::Server;
use super::protocol::Problem;
use super::transport::transport_cause;
use super::{Credentials, Origin};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::http::{CONNECT_TIMEOUT, SILENCE_TIMEOUT};

/// After this long a session is replaced, so that a revoked key stops working.
const SESSION_LIFETIME: Duration = Duration::from_secs(300);
/// A kept session that does not answer this soon was dropped by a firewall; a new one is quicker than waiting.
const REUSE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SERVER_TEXT_BYTES: u64 = 4096;
/// Offered after the listed ones, so that an unlisted key is reported as such and not as a failed handshake.
const HOST_KEY_ALGORITHMS: &str =
    "ssh-ed25519,ecdsa-sha2-nistp256,ecdsa-sha2-nistp384,ecdsa-sha2-nistp521,rsa-sha2-512,rsa-sha2-256,ssh-rsa";

// libssh2's error codes.
const GENERAL_ERROR: i32 = -1;
const UNREADABLE_KEY: i32 = -16;
const AUTHENTICATION_FAILED: i32 = -18;
const KEY_UNVERIFIED: i32 = -19;

pub struct SshSession {
    session: Session,
    opened: Instant,
}

pub struct SshCommand {
    channel: Channel,
    session: SshSession,
}

impl SshCommand {
    pub fn upload_pack(origin: &Origin, user: &str, server: &Server, path: &str) -> Result<Self> {
        let command = format!("git-upload-pack '{}'", path.replace('\'', r"'\''"));
        let kept = origin.store.take_ssh_session().filter(|kept| kept.opened.elapsed() < SESSION_LIFETIME);
        if let Some(running) = kept.and_then(|kept| Self::run(kept, &command, REUSE_TIMEOUT).ok()) {
            return Ok(running);
        }
        let session = SshSession { session: log_in(origin, user, server)?, opened: Instant::now() };
        Self::run(session, &command, SILENCE_TIMEOUT).map_err(|error| origin.address.unreachable(error.message()))
    }

    fn run(session: SshSession, command: &str, timeout: Duration) -> Result<Self, ssh2::Error> {
        set_timeout(&session.session, timeout);
        let mut channel = session.session.channel_session()?;
        set_timeout(&session.session, SILENCE_TIMEOUT);
        channel.exec(command)?;
        Ok(Self { channel, session })
    }

    /// A server that hangs up has usually said why on standard error.
    pub fn explain(&self, problem: Problem) -> Problem {
        if !matches!(&problem, Problem::Transport(error) if error.kind() == io::ErrorKind::UnexpectedEof) {
            return problem;
        }
        let mut said = Vec::new();
        self.channel.stderr().take(MAX_SERVER_TEXT_BYTES).read_to_end(&mut said).ok();
        let said = String::from_utf8_lossy(&said);
        let words: Vec<&str> = said.split_whitespace().filter(|word| !word.starts_with("====")).collect();
        if words.is_empty() { problem } else { Problem::Refused(words.join(" ")) }
    }

    pub fn keep_session(self, origin: &Origin) {
        drop(self.channel);
        origin.store.keep_ssh_session(self.session);
    }
}

impl Read for SshCommand {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.channel.read(buffer)
    }
}

impl Write for SshCommand {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.channel.write(bytes)
    }

    /// Writes are not buffered, and libssh2's flush would discard what has been received.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn set_timeout(session: &Session, timeout: Duration) {
    session.set_timeout(timeout.as_millis().try_into().unwrap_or(u32::MAX));
}

fn log_in(origin: &Origin, user: &str, server: &Server) -> Result<Session> {
    let address = &origin.address;
    let Credentials::Ssh(key) = &origin.remote.credentials else {
        let fix = "name a Secret of type kubernetes.io/ssh-auth in spec.clientSecretName";
        return Err(Failure::new(Reason::GitAuthFailed, format!("{address} needs an SSH key; {fix}")));
    };
    let session = shake_hands(origin, server)?;
    session.userauth_pubkey_memory(user, None, &key.0, None).map_err(|error| match error.code() {
        ErrorCode::Session(AUTHENTICATION_FAILED | KEY_UNVERIFIED) => Failure::new(
            Reason::GitAuthFailed,
            format!("{address} refused the SSH key for user {user:?}; add its public key to the repository"),
        ),
        ErrorCode::Session(UNREADABLE_KEY | GENERAL_ERROR) => {
            Failure::new(Reason::SecretInvalid, format!("the SSH key for {address} cannot be read; store it again"))
        }
        _ => address.unreachable(error.message()),
    })?;
    Ok(session)
}

/// Ends only in a session with a server whose key is trusted.
fn shake_hands(origin: &Origin, server: &Server) -> Result<Session> {
    let (address, known_hosts) = (&origin.address, &origin.remote.known_hosts);
    let failed = |error: ssh2::Error| address.unreachable(error.message());
    let name = server.known_hosts_name();
    let mut algorithms = known_hosts.algorithms_for(&name);
    algorithms.retain(|listed| HOST_KEY_ALGORITHMS.split(',').any(|supported| supported == *listed));
    algorithms.push(HOST_KEY_ALGORITHMS);

    let mut session = Session::new().map_err(failed)?;
    session.method_pref(MethodType::HostKey, &algorithms.join(",")).map_err(failed)?;
    set_timeout(&session, SILENCE_TIMEOUT);
    session.set_tcp_stream(connect(server).map_err(|error| address.unreachable(transport_cause(&error)))?);
    session.handshake().map_err(failed)?;
    let (key, _) = session.host_key().ok_or_else(|| address.unreachable("the server presented no host key"))?;
    known_hosts.check(&name, key)?;
    Ok(session)
}

fn connect(server: &Server) -> io::Result<TcpStream> {
    let as_https = format!("https://{server}").parse().map_err(io::Error::other)?;
    match Matcher::from_env().intercept(&as_https) {
        Some(proxy) => tunnel(&proxy, server),
        None => connect_directly(&server.host, server.port),
    }
}

pub fn connect_directly(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the host has no address"));
    for address in (host, port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(SILENCE_TIMEOUT))?;
    socket.set_write_timeout(Some(SILENCE_TIMEOUT))?;
    Ok(socket)
}

fn tunnel(proxy: &Intercept, server: &Server) -> io::Result<TcpStream> {
    let (Some("http"), Some(host)) = (proxy.uri().scheme_str(), proxy.uri().host()) else {
        return Err(io::Error::other("SSH can pass only through an http:// proxy; add the host to NO_PROXY"));
    };
    let mut socket = connect_directly(host.trim_matches(['[', ']']), proxy.uri().port_u16().unwrap_or(80))?;
    let login = proxy.basic_auth().and_then(|value| value.to_str().ok());
    let login = login.map(|login| format!("Proxy-Authorization: {login}\r\n")).unwrap_or_default();
    socket.write_all(format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n{login}\r\n").as_bytes())?;

    // Byte by byte, since what follows the head belongs to SSH.
    let mut head = Vec::new();
    let mut answer = (&socket).take(MAX_SERVER_TEXT_BYTES);
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        answer.read_exact(&mut byte)?;
        head.extend(byte);
    }
    match String::from_utf8_lossy(&head).split(' ').nth(1).unwrap_or_default() {
        "200" => Ok(socket),
        status => Err(io::Error::other(format!("the proxy answered {status}"))),
    }
}
