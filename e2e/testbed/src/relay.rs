//! Passes TCP connections on to another of the testbed's servers, and loses them as a firewall can: without a word.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::host::{Task, in_background};

/// It stops when dropped.
pub struct Relay {
    url: String,
    is_silent: watch::Sender<bool>,
    _listener: Task,
}

impl Relay {
    pub async fn to(url: &str) -> Result<Self> {
        let (scheme, upstream) = url.split_once("://").context("no scheme")?;
        let upstream: SocketAddr = upstream.parse()?;
        let listener = in_background(async { Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?) }).await?;
        let (url, (is_silent, silence)) = (format!("{scheme}://{}", listener.local_addr()?), watch::channel(false));
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, upstream, silence.clone()));
            }
        };
        Ok(Self { url, is_silent, _listener: Task::spawn(accept) })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Every connection, open or new, stays open and carries nothing ever again.
    pub fn go_silent(&self) {
        self.is_silent.send_replace(true);
    }

    /// New connections work. The silenced ones stay as they are.
    pub fn take_new_connections(&self) {
        self.is_silent.send_replace(false);
    }
}

async fn relay(mut client: TcpStream, upstream: SocketAddr, mut is_silent: watch::Receiver<bool>) -> Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    tokio::select! {
        biased;
        _ = is_silent.wait_for(|is_silent| *is_silent) => {}
        copied = copy_bidirectional(&mut client, &mut server) => return Ok(copied.map(drop)?),
    }
    std::future::pending().await
}
