//! The digests that stores give of their objects, and checking a file against one.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, StatusCode};
use md5::{Digest, Md5};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checksum {
    kind: Kind,
    hex: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Crc32c,
    Md5,
    GitBlob,
    Sha256,
}

impl Checksum {
    /// `None` unless `hex` can be a digest of that kind.
    pub fn new(kind: Kind, hex: &str) -> Option<Self> {
        let digits = match kind {
            Kind::Crc32c => 8,
            Kind::Md5 => 32,
            Kind::GitBlob => 40,
            Kind::Sha256 => 64,
        };
        let is_digest = hex.len() == digits && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_digest.then(|| Self { kind, hex: hex.to_ascii_lowercase() })
    }

    /// That of the whole object, also if the answer holds only a part of it.
    pub fn in_headers(headers: &HeaderMap, status: StatusCode) -> Option<Self> {
        let text = |name| headers.get(name)?.to_str().ok();
        let decoded = |kind, text: &str| Self::new(kind, &hex(&STANDARD.decode(text).ok()?));
        let hashes = headers.get_all("x-goog-hash").iter().filter_map(|value| value.to_str().ok());
        let google = hashes.flat_map(|list| list.split(',')).find_map(|it| it.trim().strip_prefix("crc32c="));
        let azure =
            text("x-ms-blob-content-md5").or(text("content-md5").filter(|_| status == StatusCode::OK));
        // S3's ETag is an MD5 unless the object came in parts, or was encrypted with someone's key.
        let is_plain = text("x-amz-server-side-encryption").is_none_or(|kind| kind == "AES256")
            && !headers.contains_key("x-amz-server-side-encryption-customer-algorithm")
            && !headers.contains_key("x-goog-generation");
        (google.and_then(|digest| decoded(Kind::Crc32c, digest)))
            .or_else(|| decoded(Kind::Md5, azure?))
            .or_else(|| Self::new(Kind::Md5, text("etag").filter(|_| is_plain)?.trim_matches('"')))
    }

    pub fn matches(&self, file: &File) -> io::Result<bool> {
        let with_ring = |algorithm, header: &str| {
            let mut context = Context::new(algorithm);
            context.update(header.as_bytes());
            read_through(file, |chunk| context.update(chunk)).map(|()| hex(context.finish().as_ref()))
        };
        let actual = match self.kind {
            Kind::Crc32c => {
                let mut sum = 0;
                read_through(file, |chunk| sum = crc32c::crc32c_append(sum, chunk))?;
                hex(&sum.to_be_bytes())
            }
            Kind::Md5 => {
                let mut hasher = Md5::new();
                read_through(file, |chunk| hasher.update(chunk))?;
                hex(&hasher.finalize())
            }
            Kind::GitBlob => {
                with_ring(&SHA1_FOR_LEGACY_USE_ONLY, &format!("blob {}\0", file.metadata()?.len()))?
            }
            Kind::Sha256 => with_ring(&SHA256, "")?,
        };
        Ok(actual == self.hex)
    }
}

pub fn read_through(file: &File, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let (mut buffer, mut offset) = (vec![0; 256 << 10], 0);
    loop {
        match file.read_at(&mut buffer, offset)? {
            0 => return Ok(()),
            count => {
                take(&buffer[..count]);
                offset += count as u64;
            }
        }
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const MD5: &str = "\"25f9e794323b453885f5181f1b624d0b\"";

    fn found(headers: &[(&'static str, &str)], status: StatusCode) -> Option<Checksum> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        Checksum::in_headers(&headers.collect(), status)
    }

    #[test]
    fn each_stores_digest_tells_a_whole_file_from_a_damaged_one() {
        let checksums = [
            found(&[("etag", MD5)], StatusCode::PARTIAL_CONTENT),
            found(&[("x-goog-hash", "md5=AAAA, crc32c=4waSgw==")], StatusCode::OK),
            found(&[("content-md5", "JfnnlDI7RTiF9RgfG2JNCw==")], StatusCode::OK),
            Checksum::new(Kind::Sha256, "15e2b0d3c33891ebb0f1ef609ec419420c20e320ce94c65fbc8c3312448eb225"),
        ];
        for (contents, is_whole) in [("123456789", true), ("123456780", false)] {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(contents.as_bytes()).unwrap();
            for checksum in &checksums {
                assert_eq!(checksum.as_ref().unwrap().matches(&file).unwrap(), is_whole, "{checksum:?}");
            }
        }
    }

    #[test]
    fn what_only_looks_like_the_objects_digest_is_not_taken_for_it() {
        assert_eq!(
            found(&[("etag", MD5), ("x-amz-server-side-encryption", "aws:kms")], StatusCode::OK),
            None
        );
        assert_eq!(found(&[("etag", "\"25f9e794323b453885f5181f1b624d0b-2\"")], StatusCode::OK), None);
        assert_eq!(found(&[("content-md5", "JfnnlDI7RTiF9RgfG2JNCw==")], StatusCode::PARTIAL_CONTENT), None);
    }
}
