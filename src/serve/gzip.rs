//! Compresses answers, and events without holding one back.
//!
//! A compressor takes some hundred kilobytes, which is too much to keep for each of thousands of subscribers. So each
//! piece is compressed by itself, and flushed to a whole byte. Such pieces in a row are one valid stream.

use std::cell::RefCell;

use axum::http::{HeaderMap, header};
use flate2::{Compress, Compression, Crc, FlushCompress};

/// A smaller answer fits one packet as it is.
pub const MIN_BYTES: usize = 1 << 10;

const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// An empty block that is marked as the last.
const LAST_BLOCK: [u8; 2] = [3, 0];

thread_local! {
    static COMPRESSOR: RefCell<Compress> = RefCell::new(Compress::new(Compression::fast(), false));
}

pub fn is_accepted(request: &HeaderMap) -> bool {
    let is_gzip = |coding: &str| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let weight = weight.trim().strip_prefix("q=").and_then(|it| it.parse::<f32>().ok());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0)
    };
    let lists = request.get_all(header::ACCEPT_ENCODING).iter().filter_map(|it| it.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(is_gzip)
}

/// One response's gzip.
#[derive(Default)]
pub struct Gzip {
    checksum: Crc,
    has_begun: bool,
}

impl Gzip {
    /// The next bytes of the stream, from which a client gets all of `plain`.
    pub fn piece(&mut self, plain: &[u8]) -> Option<Vec<u8>> {
        self.checksum.update(plain);
        let mut packed = Vec::with_capacity(plain.len() / 4 + 128);
        if !std::mem::replace(&mut self.has_begun, true) {
            packed.extend(HEADER);
        }
        COMPRESSOR.with_borrow_mut(|compressor| {
            compressor.reset();
            loop {
                let left = plain.get(compressor.total_in() as usize..)?;
                compressor.compress_vec(left, &mut packed, FlushCompress::Sync).ok()?;
                if compressor.total_in() == plain.len() as u64 && packed.len() < packed.capacity() {
                    return Some(packed);
                }
                packed.reserve(packed.len());
            }
        })
    }

    /// What follows the last piece.
    pub fn end(self) -> Vec<u8> {
        let (sum, length) = (self.checksum.sum(), self.checksum.amount());
        [&LAST_BLOCK[..], &sum.to_le_bytes(), &length.to_le_bytes()].concat()
    }

    pub fn whole(plain: &[u8]) -> Option<Vec<u8>> {
        let mut gzip = Self::default();
        let mut packed = gzip.piece(plain)?;
        packed.extend(gzip.end());
        Some(packed)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn each_piece_can_be_read_at_once_and_all_make_one_stream() {
        let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(100_000).collect();
        let (mut gzip, mut reader) = (Gzip::default(), flate2::write::GzDecoder::new(Vec::new()));
        for piece in [&b"data: 1\n\n"[..], &noise, b":\n\n", &[7; 100_000]] {
            reader.write_all(&gzip.piece(piece).unwrap()).unwrap();
            reader.flush().unwrap();
            assert!(std::mem::take(reader.get_mut()) == piece);
        }
        reader.write_all(&gzip.end()).unwrap();
        reader.finish().unwrap();
    }

    #[test]
    fn only_a_client_that_names_gzip_gets_it() {
        let accepts = |list: &str| {
            is_accepted(&[(header::ACCEPT_ENCODING, list.parse().unwrap())].into_iter().collect())
        };
        assert!(accepts("br, GZIP;q=0.5") && accepts("gzip"));
        assert!(
            !accepts("identity") && !accepts("gzip;q=0, br") && !is_accepted(&HeaderMap::new())
        );
    }
}
