//! A proxy for HTTPS_PROXY. Whatever host it is asked for, it connects to that port on loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::host::{Task, in_background};

/// It stops when dropped.
pub struct Tunnel {
    address: SocketAddr,
    targets: Arc<Mutex<Vec<String>>>,
    _listener: Task,
}

impl Tunnel {
    pub async fn start() -> Result<Self> {
        let listener = in_background(async { Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?) }).await?;
        let (address, targets) = (listener.local_addr()?, Arc::<Mutex<Vec<String>>>::default());
        let recorded = targets.clone();
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, recorded.clone()));
            }
        };
        Ok(Self { address, targets, _listener: Task::spawn(accept) })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The `host:port` of every connection so far.
    pub fn targets(&self) -> Vec<String> {
        self.targets.lock().clone()
    }
}

async fn relay(client: TcpStream, targets: Arc<Mutex<Vec<String>>>) -> Result<()> {
    client.set_nodelay(true)?;
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await? > "\r\n".len() {}
    let target = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()).context("not CONNECT")?;
    targets.lock().push(target.to_owned());
    let port: u16 = target.rsplit(':').next().unwrap_or_default().parse()?;
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    server.set_nodelay(true)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
