//! The client's side of git-upload-pack, in versions 2 and 0 (see gitprotocol-v2 and gitprotocol-pack). There is no
//! negotiation: it says all at once.

use std::io::{self, Read, Write};
use std::rc::Rc;
use std::time::Duration;

use git2::Oid;
use gix_packetline::PacketLineRef::{Delimiter, Flush};

use super::packets::{Message, Packets, Problem};
use super::refs::Refs;
use crate::work::job;

/// Enough for half a million refs.
pub const MAX_ADVERTISEMENT_BYTES: u64 = 64 << 20;
pub const MAX_PACK_BYTES: u64 = 2 << 30;
/// How long a server may stay silent while it packs. git sends signs of life meanwhile, but JGit need not.
pub const PACKING_TIMEOUT: Duration = Duration::from_secs(120);
/// Asks for version 2. A server that does not know it answers in version 0.
pub const NEWEST: &str = "version=2";

const PACK_BAND: u8 = 1;
const ERROR_BAND: u8 = 3;

/// What a server says first.
#[derive(Default)]
pub struct Greeting {
    capabilities: Vec<String>,
    /// Version 0 lists all refs unasked.
    pub all_refs: Option<Rc<Refs>>,
}

pub struct PackRequest<'a> {
    pub wants: &'a [Oid],
    /// Commits whose files need not be sent.
    pub bases: &'a [Oid],
    pub depth: Depth,
}

/// Of the wanted commits, and of the bases too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Tip,
    History,
}

impl Greeting {
    pub fn read(stream: impl Read) -> Result<Self, Problem> {
        let mut packets = Packets::new(stream, "list of refs", MAX_ADVERTISEMENT_BYTES);
        let (mut capabilities, mut refs) = (Vec::new(), Some(Refs::default()));
        while let Some(line) = next_line(&mut packets)? {
            match (line.as_str(), &mut refs) {
                // Over HTTP a heading and a flush may come first.
                (heading, _) if heading.starts_with("# service=") => drop(packets.next()?),
                ("version 2", _) => refs = None,
                (_, None) => capabilities.push(line),
                (line, Some(refs)) => {
                    let (line, offered) = line.split_once('\0').unwrap_or((line, ""));
                    capabilities.extend(offered.split_whitespace().map(String::from));
                    check_format(&capabilities)?;
                    refs.add_line(line)?;
                }
            }
        }
        check_format(&capabilities)?;
        Ok(Self { capabilities, all_refs: refs.map(Rc::new) })
    }

    /// Version 2 says nothing of the repository, so what it has said holds for the next conversation too.
    pub fn lasting(&self) -> Option<Vec<String>> {
        self.is_version_2().then(|| self.capabilities.clone())
    }

    pub fn from_lasting(capabilities: Vec<String>) -> Self {
        Self { capabilities, all_refs: None }
    }

    pub fn is_version_2(&self) -> bool {
        self.all_refs.is_none()
    }

    /// Version 2 does not tell, so it is worth a try.
    pub fn may_serve_any_commit(&self) -> bool {
        self.is_version_2() || self.offers("allow-reachable-sha1-in-want")
    }

    fn offers(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|offered| offered == capability)
    }

    fn offers_shallow(&self) -> bool {
        let features = self.capabilities.iter().find_map(|offered| offered.strip_prefix("fetch="));
        self.offers("shallow") || features.is_some_and(|features| features.split(' ').any(|it| it == "shallow"))
    }

    /// Progress is not turned off, since it is a sign of life.
    pub fn ask_for_pack(&self, PackRequest { wants, bases, depth }: &PackRequest) -> io::Result<Vec<u8>> {
        let each = |word: &str, ids: &[Oid]| ids.iter().map(|id| format!("{word} {id}")).collect::<Vec<_>>();
        let (mut wants, haves) = (each("want", wants), each("have", bases));
        let is_shallow = *depth == Depth::Tip && self.offers_shallow();
        let limits = if is_shallow { [each("shallow", bases), vec!["deepen 1".into()]].concat() } else { Vec::new() };
        let mut message = Message::default();
        if self.is_version_2() {
            message.lines(["command=fetch"])?.add(Delimiter)?.lines(["thin-pack", "ofs-delta"])?;
            return Ok(message.lines([wants, limits, haves].concat())?.lines(["done"])?.add(Flush)?.bytes());
        }
        let band = if self.offers("side-band-64k") { "side-band-64k" } else { "side-band" };
        // Azure DevOps insists on multi_ack_detailed, though nothing here depends on it.
        let useful = [band, "multi_ack_detailed", "thin-pack", "ofs-delta", "shallow"];
        if let Some(first) = wants.first_mut() {
            first.extend(useful.iter().filter(|name| self.offers(name)).flat_map(|name| [" ", name]));
        }
        Ok(message.lines(wants)?.lines(limits)?.add(Flush)?.lines(haves)?.lines(["done"])?.bytes())
    }
}

fn check_format(capabilities: &[String]) -> Result<(), Problem> {
    let is_sha256 = capabilities.iter().any(|offered| offered == "object-format=sha256");
    if is_sha256 { Err(Problem::Unsupported("repositories with SHA-256 object IDs")) } else { Ok(()) }
}

fn next_line(packets: &mut Packets<impl Read>) -> Result<Option<String>, Problem> {
    let Some(line) = packets.next()? else { return Ok(None) };
    job::charge(2 * line.len() as u64).map_err(Problem::Stopped)?;
    Ok(Some(String::from_utf8_lossy(line).trim_end().into()))
}

/// Of version 2.
pub fn ask_for_refs(prefixes: &[String]) -> io::Result<Vec<u8>> {
    let prefixes = prefixes.iter().map(|prefix| format!("ref-prefix {prefix}"));
    let mut message = Message::default();
    Ok(message.lines(["command=ls-refs"])?.add(Delimiter)?.lines(["peel"])?.lines(prefixes)?.add(Flush)?.bytes())
}

pub fn read_refs(stream: impl Read) -> Result<Refs, Problem> {
    let (mut packets, mut refs) = (Packets::new(stream, "list of refs", MAX_ADVERTISEMENT_BYTES), Refs::default());
    while let Some(line) = next_line(&mut packets)? {
        refs.add_line(&line)?;
    }
    Ok(refs)
}

/// Tells a server that nothing more is wanted.
pub fn say_goodbye(stream: &mut impl Write) -> io::Result<()> {
    stream.write_all(&Message::default().add(Flush)?.bytes())
}

/// Copies the pack out of the answer, past the acknowledgements that come before it.
pub fn read_pack(stream: impl Read, pack: &mut dyn Write) -> Result<(), Problem> {
    let mut packets = Packets::new(stream, "download", MAX_PACK_BYTES);
    let mut started = false;
    loop {
        match packets.next()? {
            None if started => return Ok(()),
            Some([PACK_BAND, bytes @ ..]) => {
                started = true;
                pack.write_all(bytes)
                    .map_err(|error| error.downcast().map_or_else(Problem::Transport, Problem::Stopped))?;
            }
            Some([ERROR_BAND, words @ ..]) => return Err(Problem::BrokeOff(String::from_utf8_lossy(words).into())),
            None | Some(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn packet(payload: &str) -> String {
        format!("{:04x}{payload}", payload.len() + 4)
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_pack_is_whole_or_an_error(chunks in prop::collection::vec("[a-z]{1,9}", 1..5), lost in 0..40_usize) {
            let bands: String = chunks.iter().map(|chunk| packet(&format!("\x01{chunk}")) + &packet("\x02..")).collect();
            let answer = [&packet("shallow 1\n"), "000000010004", &packet("NAK\n"), &bands, "0000"].concat();
            let mut pack = Vec::new();
            let outcome = read_pack(&answer.as_bytes()[..answer.len().saturating_sub(lost)], &mut pack);
            prop_assert_eq!(outcome.ok().map(|()| pack), (lost == 0).then(|| chunks.concat().into_bytes()));
        }
    }
}
