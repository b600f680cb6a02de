//! An archive with as many files as mainnet's, without mainnet's records.

use axum::http::Method;
use bytes::Bytes;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::buckets::Buckets;
use super::s3::{S3Request, TestS3};
use super::until_true;

/// A stand-in for a part of the index is this long, so that its segment is far larger than the real ones.
const PART_BYTES: usize = 32 << 10;
/// Fewer than are merged.
const SEGMENTS: u32 = 3;

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

impl TestS3 {
    fn newest_head(&self, folder: &str) -> Value {
        let (stored, heads) = (self.bucket.files.lock(), format!("{folder}/heads/"));
        let newest = stored.iter().rfind(|(key, _)| key.starts_with(&heads));
        newest.map_or(Value::Null, |(_, bytes)| serde_json::from_slice(bytes).unwrap())
    }

    /// Waits until the store has the head of a stream's last commit.
    pub async fn has_head_of(&self, buckets: &Buckets, stream: &str) {
        until_true("the head", async || {
            let (at, head) =
                (buckets.checkpoint(stream).await, self.newest_head(&buckets.name(stream)));
            head["archive"]["contents"] == at["archive"]["contents"]
        })
        .await;
    }

    /// Gives a stopped publisher's archive a full file for each height below `count`, and two parts of the index for
    /// every five files. They match their hashes, but cannot be read as Parquet. The catalog is one file, as release
    /// 0.1.1 stores it, and the publisher takes it up at its next start.
    pub fn put_files_below(&self, folder: &str, count: u32) {
        let (mut head, mut stored) = (self.newest_head(folder), self.bucket.files.lock());
        let contents = &mut head["archive"]["contents"];
        let path = contents["catalog"]["path"].as_str().unwrap();
        let mut catalog: Value =
            serde_json::from_slice(&stored[&format!("{folder}/{path}")]).unwrap();
        assert!(catalog["files"][0]["from"] == count && catalog["sublists"].is_null(), "{catalog}");

        let mut put = |path: String, bytes: &Bytes| {
            stored.insert(format!("{folder}/{path}"), bytes.clone());
            path
        };
        let (file, part) = (Bytes::from("PAR1"), Bytes::from(vec![0; PART_BYTES]));
        let (file_hash, part_hash) = (sha256(&file), sha256(&part));
        let files = (0..count).map(|height| {
            json!({
                "path": put(format!("data/{height:010}-{height:010}-{height:016x}.parquet"), &file),
                "from": height, "to": height, "rows": 1_000_000, "sha256": file_hash, "bytes": file.len(),
                "directory": { "offset": 25_000_000, "length": 50_000, "crc32": u32::MAX },
                "schema_revisions": [1],
            })
        });
        catalog["files"].as_array_mut().unwrap().splice(..0, files);
        for segment in 0..SEGMENTS {
            let parts = (0..count * 2 / 5 / SEGMENTS).map(|number| {
                json!({
                    "path": put(format!("index/part-{segment:08x}{number:08x}.bin"), &part),
                    "first": u64::MAX / 2 + u64::from(number), "sha256": part_hash,
                    "pages": { "offset": PART_BYTES, "length": 0, "crc32": u32::MAX },
                })
            });
            let heights = json!({ "from": 0, "to": count - 1 });
            let segment = json!({ "heights": heights, "parts": parts.collect::<Value>() });
            catalog["index"].as_array_mut().unwrap().push(segment);
        }

        let (serial, catalog) = (contents["serial"].as_u64().unwrap() + 100, catalog.to_string());
        let name = format!("catalogs/{serial:010}-padded.json");
        contents["catalog"] = json!({ "path": name, "sha256": sha256(catalog.as_bytes()) });
        (contents["serial"], contents["held"][0]["from"]) = (serial.into(), 0.into());
        head["archive"]["start"] = 0.into();
        for (path, text) in
            [(name, catalog), (format!("heads/{serial:020}-{:020}.json", 0), head.to_string())]
        {
            put(format!("{path}.copy"), &text.clone().into());
            put(path, &text.into());
        }
    }
}

/// What was uploaded to the paths that contain `part`: how many files, and their bytes.
pub fn uploads(requests: &[S3Request], part: &str) -> (usize, usize) {
    let puts = requests.iter().filter(|it| it.method == Method::PUT && it.key.contains(part));
    puts.fold((0, 0), |(files, bytes), put| (files + 1, bytes + put.bytes))
}
