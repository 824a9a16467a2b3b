//! The client's side of git-upload-pack (see gitprotocol-pack), with no negotiation: it says all at once.

use std::io::{self, Read, Write};
use std::time::Instant;

use git2::Oid;

use super::refs::Refs;
use crate::error_handling::Failure;
use crate::source::http::TRANSFER_TIMEOUT;
use crate::work::job;

/// Enough for half a million refs.
pub const MAX_ADVERTISEMENT_BYTES: u64 = 64 << 20;
pub const MAX_PACK_BYTES: u64 = 2 << 30;

const FLUSH: &str = "0000";
const PACK_BAND: u8 = 1;
const ERROR_BAND: u8 = 3;

#[derive(Debug)]
pub enum Problem {
    Transport(io::Error),
    /// The server's own words.
    Refused(String),
    NotGit,
    Unsupported(&'static str),
    TooLarge {
        what: &'static str,
        limit: u64,
    },
    Storage(io::Error),
    /// The job was cancelled, or has no room.
    Stopped(Failure),
}

pub struct PackRequest<'a> {
    pub wants: &'a [Oid],
    pub depth: Depth<'a>,
}

pub enum Depth<'a> {
    /// No parents, and none of the files that the commits in `bases` hold.
    Tip {
        bases: &'a [Oid],
    },
    History,
}

impl PackRequest<'_> {
    pub fn encode(&self, refs: &Refs) -> Vec<u8> {
        let band = if refs.offers("side-band-64k") { "side-band-64k" } else { "side-band" };
        // Azure DevOps insists on multi_ack_detailed, though nothing here depends on it.
        let useful = [band, "multi_ack_detailed", "thin-pack", "ofs-delta", "shallow", "no-progress"];
        let mut capabilities: String = useful.iter().filter(|name| refs.offers(name)).flat_map(|n| [" ", n]).collect();

        let mut request = String::new();
        for want in self.wants {
            request += &packet(&format!("want {want}{}\n", std::mem::take(&mut capabilities)));
        }
        let mut haves = String::new();
        if let Depth::Tip { bases } = self.depth {
            haves.extend(bases.iter().map(|base| packet(&format!("have {base}\n"))));
            if refs.offers("shallow") {
                request.extend(bases.iter().map(|base| packet(&format!("shallow {base}\n"))));
                request += &packet("deepen 1\n");
            }
        }
        [&request, FLUSH, &haves, &packet("done\n")].concat().into_bytes()
    }
}

pub fn packet(payload: &str) -> String {
    format!("{:04x}{payload}", payload.len() + 4)
}

/// Tells a server that has listed its refs that nothing is wanted.
pub fn say_goodbye(stream: &mut impl Write) -> io::Result<()> {
    stream.write_all(FLUSH.as_bytes())
}

pub fn read_refs(stream: impl Read) -> Result<Refs, Problem> {
    let mut packets = Packets::new(stream, "list of refs", MAX_ADVERTISEMENT_BYTES);
    let mut refs = Refs::default();
    while let Some(line) = packets.next()? {
        if line.starts_with(b"# service=") {
            // Over HTTP the list follows a heading and a flush.
            packets.next()?;
        } else {
            job::charge(2 * line.len() as u64).map_err(Problem::Stopped)?;
            refs.add_line(&String::from_utf8_lossy(line))?;
        }
    }
    Ok(refs)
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
                    .map_err(|error| error.downcast().map_or_else(Problem::Storage, Problem::Stopped))?;
            }
            Some([ERROR_BAND, words @ ..]) => return Err(refused(words)),
            None | Some(_) => {}
        }
    }
}

fn refused(words: &[u8]) -> Problem {
    Problem::Refused(String::from_utf8_lossy(words).trim().into())
}

struct Packets<R> {
    stream: R,
    payload: Vec<u8>,
    what: &'static str,
    limit: u64,
    received: u64,
    deadline: Instant,
}

impl<R: Read> Packets<R> {
    fn new(stream: R, what: &'static str, limit: u64) -> Self {
        Self { stream, payload: Vec::new(), what, limit, received: 0, deadline: Instant::now() + TRANSFER_TIMEOUT }
    }

    /// `None` is a flush.
    fn next(&mut self) -> Result<Option<&[u8]>, Problem> {
        if Instant::now() > self.deadline {
            return Err(Problem::Transport(io::ErrorKind::TimedOut.into()));
        }
        job::check().map_err(Problem::Stopped)?;
        let mut prefix = [0; 4];
        self.stream.read_exact(&mut prefix).map_err(Problem::Transport)?;
        let length = str::from_utf8(&prefix).ok().and_then(|hex| u16::from_str_radix(hex, 16).ok());
        let length = length.ok_or(Problem::NotGit)?;
        self.received += u64::from(length.max(4));
        if self.received > self.limit {
            return Err(Problem::TooLarge { what: self.what, limit: self.limit });
        }
        if length == 0 {
            return Ok(None);
        }
        self.payload.resize(length.checked_sub(4).ok_or(Problem::NotGit)?.into(), 0);
        self.stream.read_exact(&mut self.payload).map_err(Problem::Transport)?;
        match self.payload.strip_prefix(b"ERR ") {
            Some(words) => Err(refused(words)),
            None => Ok(Some(&self.payload)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_endless_answer_is_cut_off() {
        let mut packets = Packets::new(io::repeat(b'0'), "download", 64);
        let problem = std::iter::repeat_with(|| packets.next().err()).flatten().next();
        assert!(matches!(problem, Some(Problem::TooLarge { limit: 64, .. })), "{problem:?}");
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_pack_is_whole_or_an_error(chunks in prop::collection::vec("[a-z]{1,9}", 1..5), lost in 0..40_usize) {
            let bands: String = chunks.iter().map(|chunk| packet(&format!("\x01{chunk}")) + &packet("\x02..")).collect();
            let answer = [&packet("shallow 1\n"), FLUSH, &packet("NAK\n"), &bands, FLUSH].concat();
            let mut pack = Vec::new();
            let outcome = read_pack(&answer.as_bytes()[..answer.len().saturating_sub(lost)], &mut pack);
            prop_assert_eq!(outcome.ok().map(|()| pack), (lost == 0).then(|| chunks.concat().into_bytes()));
        }
    }
}
