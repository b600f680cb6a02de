//! The form of a service's answers to the Rust client. No IO.
//!
//! A frame is a length in four big-endian bytes, and then that many bytes of zstd. The length's top bit marks an
//! answer's last frame, and a length of 0 only keeps the connection alive. Within the zstd come a head of JSON after
//! its length, and then any records: each is a tag byte, the lengths of its key and its value, and those two.

use bytes::{Buf, Bytes};

pub const CONTENT_TYPE: &str = "application/vnd.fuelcast.frames";
pub const KEEP_ALIVE: [u8; 4] = [0; 4];

/// A frame has whole blocks, and gas lets a block's receipts reach about 240 MiB.
pub const MAX_BYTES: usize = 512 << 20;
/// JSON takes many times its size once it is parsed.
const MAX_HEAD_BYTES: usize = 16 << 20;
/// About what a record takes in memory beside its key and its value.
const RECORD_BYTES: usize = 128;

const IS_LAST: u32 = 1 << 31;
const IS_DAMAGED: u8 = 1 << 7;

pub struct Frame {
    pub head: Bytes,
    pub records: Vec<SentRecord>,
    pub is_last: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SentRecord {
    /// Which of the request's streams it is of.
    pub place: usize,
    /// Its oversized value is missing, and it holds only the pointer to that.
    pub is_damaged: bool,
    pub key: String,
    pub value: Bytes,
}

/// How many bytes follow these four, and whether that frame is the last.
pub fn length_in(prefix: u32) -> (usize, bool) {
    ((prefix & !IS_LAST) as usize, prefix & IS_LAST != 0)
}

#[cfg(feature = "publisher")]
pub fn encode(
    head: &impl serde::Serialize,
    records: &[SentRecord],
    is_last: bool,
) -> std::io::Result<Vec<u8>> {
    use std::cell::RefCell;

    use zstd::bulk::Compressor;
    thread_local! {
        /// Making one costs more than compressing a small frame.
        static COMPRESSOR: RefCell<Option<Compressor<'static>>> = const { RefCell::new(None) };
    }
    let length = |bytes: &[u8]| (bytes.len() as u32).to_be_bytes();
    let head = serde_json::to_vec(head)?;
    let sizes = records.iter().map(|record| 9 + record.key.len() + record.value.len());
    let mut plain = Vec::with_capacity(4 + head.len() + sizes.sum::<usize>());
    plain.extend(length(&head));
    plain.extend(head);
    for SentRecord { place, is_damaged, key, value } in records {
        plain.push(*place as u8 | if *is_damaged { IS_DAMAGED } else { 0 });
        plain.extend(length(key.as_bytes()));
        plain.extend(length(value));
        plain.extend_from_slice(key.as_bytes());
        plain.extend_from_slice(value);
    }
    let packed = COMPRESSOR.with_borrow_mut(|kept| match kept {
        Some(compressor) => compressor.compress(&plain),
        None => kept.insert(Compressor::new(1)?).compress(&plain),
    })?;
    let prefix = packed.len() as u32 | if is_last { IS_LAST } else { 0 };
    Ok([&prefix.to_be_bytes()[..], &packed].concat())
}

impl Frame {
    /// `packed` is what follows a frame's length.
    #[cfg(feature = "http")]
    pub fn decode(packed: &[u8], is_last: bool) -> Option<Self> {
        let size = zstd::zstd_safe::get_frame_content_size(packed).ok()??;
        let size = usize::try_from(size).ok().filter(|size| *size <= MAX_BYTES)?;
        let mut plain = Vec::new();
        plain.try_reserve_exact(size).ok()?;
        zstd::zstd_safe::decompress(&mut plain, packed).ok()?;
        Self::parse(plain.into(), is_last)
    }

    fn parse(mut rest: Bytes, is_last: bool) -> Option<Self> {
        let take = |rest: &mut Bytes, count: u32| {
            (count as usize <= rest.len()).then(|| rest.split_to(count as usize))
        };
        let max_records = MAX_BYTES / RECORD_BYTES;
        let head = rest.try_get_u32().ok()?;
        let head = take(&mut rest, head).filter(|head| head.len() <= MAX_HEAD_BYTES)?;
        let mut records = Vec::new();
        while let Ok(tag) = rest.try_get_u8() {
            let (key, value) = (rest.try_get_u32().ok()?, rest.try_get_u32().ok()?);
            let key = str::from_utf8(&take(&mut rest, key)?).ok()?.to_owned();
            let value = take(&mut rest, value).filter(|_| records.len() < max_records)?;
            let (place, is_damaged) = (usize::from(tag & !IS_DAMAGED), tag & IS_DAMAGED != 0);
            records.push(SentRecord { place, is_damaged, key, value });
        }
        Some(Self { head, records, is_last })
    }
}

#[cfg(all(test, feature = "publisher"))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_frame_that_would_unpack_beyond_the_limit_is_refused_unread() {
        // A frame's header with a content size of eight bytes, and no content.
        let claim = |size: u64| [&[0x28, 0xb5, 0x2f, 0xfd, 0xe0][..], &size.to_le_bytes()].concat();
        assert_eq!(
            zstd::zstd_safe::get_frame_content_size(&claim(1 << 40)).unwrap(),
            Some(1 << 40)
        );
        assert!(Frame::decode(&claim(1 << 40), true).is_none());
        let with_no_size = zstd::stream::encode_all(&[0; 64][..], 1).unwrap();
        assert!(Frame::decode(&with_no_size, true).is_none());
    }

    proptest! {
        #![proptest_config(crate::util::property_config())]

        #[test]
        fn a_frame_reads_back_and_one_that_is_cut_within_a_record_is_refused(
            records in prop::collection::vec((0..8usize, any::<bool>(), ".{0,9}", any::<Vec<u8>>()), 1..4),
            is_last: bool,
            cut in 1..9usize,
        ) {
            let record = |(place, is_damaged, key, value): (_, _, _, Vec<u8>)| SentRecord { place, is_damaged, key, value: value.into() };
            let records: Vec<_> = records.into_iter().map(record).collect();
            let mut bytes = Bytes::from(encode(&7, &records, is_last).unwrap());
            prop_assert_eq!(length_in(bytes.get_u32()), (bytes.len(), is_last));
            let frame = Frame::decode(&bytes, is_last).unwrap();
            prop_assert_eq!((&frame.head[..], frame.records), (&b"7"[..], records));
            let plain = Bytes::from(zstd::decode_all(&bytes[..]).unwrap());
            prop_assert!(Frame::parse(plain.slice(..plain.len() - cut), is_last).is_none());
        }
    }
}
