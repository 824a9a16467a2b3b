//! `plimsoll ui`: a web page for the whole fleet, on loopback, with the user's own rights.

mod access;
mod actions;
mod address;
mod feed;
mod lookups;
mod model;
mod server;
mod view;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use clap::Args;

use self::access::Access;
use self::feed::Feed;
use super::connection::Connection;
use super::serve::listen;
use super::{Exit, output};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};

/// Open a web page for the whole fleet: failures, sources, rollouts and clusters
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll ui
  plimsoll ui -n fleet-default --addr 127.0.0.1:8090 --no-open

It prints its URL on the first line, and runs until Ctrl-C. Whoever has that URL acts with your rights.")]
pub(super) struct Ui {
    /// Where to listen, on loopback; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", value_parser = parse_address)]
    addr: SocketAddr,
    /// Do not open a browser
    #[arg(long)]
    no_open: bool,
    /// Only this namespace [default: all, if you may list them]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Ui {
    pub async fn run(self) -> Result<Exit> {
        let config = self.connection.config().await?;
        let listener = listen("--addr", self.addr).await?;
        let unusable = |error| Failure::new(Reason::StorageUnavailable, format!("cannot serve the page: {error}"));
        let address = listener.local_addr().map_err(unusable)?;
        let access = Access::new(address.port())?;
        output::print(&format!("http://{address}/?token={}\n", access.token()))?;
        if !self.no_open {
            open_browser(format!("http://{address}/?token={}", access.ticket()?));
        }
        let feed = Arc::new(Feed::new(&config));
        let routes = server::routes(access, feed.clone());
        tokio::select! {
            served = axum::serve(listener, routes) => served.map_err(unusable)?,
            () = feed.keep_fresh(&self.connection, config, self.namespace.as_deref()) => {}
            stopped = tokio::signal::ctrl_c() => stopped.map_err(unusable)?,
        }
        Ok(Exit::Fine)
    }
}

fn open_browser(url: String) {
    // Some openers last as long as the browser does.
    tokio::task::spawn_blocking(move || {
        if open::that(url).is_err() {
            output::print_note("No browser could be opened; open the URL above.");
        }
    });
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port_alone = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
    let address = port_alone.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse::<SocketAddr>());
    match address {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        Ok(_) => Err("the page acts with your rights, so it listens on loopback only; reach it from afar with ssh -L"),
        Err(_) => Err("write it as 127.0.0.1:8090"),
    }
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("127.0.0.1:8090", Some("127.0.0.1:8090"))]
    #[case("localhost:8090", Some("127.0.0.1:8090"))]
    #[case(":8090", Some("127.0.0.1:8090"))]
    #[case("[::1]:0", Some("[::1]:0"))]
    #[case("0.0.0.0:8090", None)]
    #[case("[::]:8090", None)]
    #[case("example.com:8090", None)]
    fn only_a_loopback_address_is_taken(#[case] text: &str, #[case] expected: Option<&str>) {
        assert_eq!(super::parse_address(text).ok().map(|it| it.to_string()).as_deref(), expected);
    }
}
