//! gzip and deflate, with a bound on what a body may inflate to.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use flate2::write::{GzEncoder, ZlibEncoder};
use http::HeaderMap;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};
use infermux_engine::memory::Reservation;
use infermux_engine::{Code, Error, Result};

use crate::limits::Share;
use crate::offload;
use crate::read::too_large;

/// The most that deflate's format can expand by.
const WORST_RATIO: usize = 1032;
/// Compressing a byte takes about as long as parsing this many.
const DEFLATE_COST: usize = 4;
/// A body that fits in one packet is stored uncompressed. Most HTTP libraries ask for gzip unprompted, and
/// setting a compressor up costs more than the rest of a small request.
const STORED_BYTES: u16 = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Gzip,
    /// With zlib's framing, as HTTP and gRPC both mean it.
    Deflate,
}

impl Encoding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
        }
    }

    pub(crate) fn from_name(name: &[u8]) -> Result<Option<Self>> {
        match &name.trim_ascii().to_ascii_lowercase()[..] {
            b"" | b"identity" => Ok(None),
            b"gzip" | b"x-gzip" => Ok(Some(Self::Gzip)),
            b"deflate" => Ok(Some(Self::Deflate)),
            other => {
                let message = format!("Unsupported compression type: {}", other.escape_ascii());
                Err(Error::new(Code::Unimplemented, message).with_hint("use gzip or deflate"))
            }
        }
    }

    /// What `Content-Encoding` names.
    pub fn of_request(headers: &HeaderMap) -> Result<Option<Self>> {
        headers.get(CONTENT_ENCODING).map_or(Ok(None), |name| Self::from_name(name.as_bytes()))
    }

    /// The best that `Accept-Encoding` allows; gzip on a tie.
    pub fn accepted(headers: &HeaderMap) -> Option<Self> {
        Self::best_of(headers.get(ACCEPT_ENCODING)?.to_str().ok()?)
    }

    pub(crate) fn best_of(list: &str) -> Option<Self> {
        let offers = list.split(',').filter_map(|offer| {
            let (name, weight) = offer.split_once(';').unwrap_or((offer, "q=1"));
            let weight: f32 = weight.split_once('=')?.1.trim().parse().ok()?;
            Some((weight, Self::from_name(name.as_bytes()).ok()??)).filter(|_| weight > 0.0)
        });
        let rank = |&(weight, encoding): &(f32, Self)| (weight.to_bits(), encoding == Self::Gzip);
        offers.max_by_key(rank).map(|(_, encoding)| encoding)
    }

    /// Fails as soon as the result passes `limit` bytes.
    pub async fn inflate(self, bytes: Bytes, limit: usize) -> Result<Bytes> {
        offload(bytes.len().saturating_mul(WORST_RATIO), move || {
            let (mut inflated, mut share) = (Vec::new(), Share::default());
            let most = (limit as u64).saturating_add(1);
            match self {
                Self::Gzip => MultiGzDecoder::new(&bytes[..]).take(most).read_to_end(&mut inflated),
                Self::Deflate => ZlibDecoder::new(&bytes[..]).take(most).read_to_end(&mut inflated),
            }
            .map_err(|cause| Error::invalid(format!("the body is not valid {}: {cause}", self.name())))?;
            if inflated.len() > limit {
                return Err(too_large("the inflated body", limit));
            }
            share.grow_to(inflated.len())?;
            Ok(share.attach(inflated))
        })
        .await
    }

    /// Compresses the concatenation of `chunks`.
    pub async fn compress(self, chunks: Vec<Bytes>) -> Result<Bytes> {
        let length: usize = chunks.iter().map(Bytes::len).sum();
        if let Ok(length @ ..=STORED_BYTES) = u16::try_from(length) {
            return Ok(self.store(&chunks, length).into());
        }
        offload(length * DEFLATE_COST, move || {
            // The fast level spends up to nine bits on a byte that does not compress.
            let mut out = Vec::new();
            let _room = Reservation::for_buffer(&mut out, length + length / 8, &[])?;
            let feed = |encoder: &mut dyn Write| chunks.iter().try_for_each(|chunk| encoder.write_all(chunk));
            let compressed = match self {
                Self::Gzip => {
                    let mut encoder = GzEncoder::new(out, Compression::fast());
                    feed(&mut encoder).and_then(|()| encoder.finish())
                }
                Self::Deflate => {
                    let mut encoder = ZlibEncoder::new(out, Compression::fast());
                    feed(&mut encoder).and_then(|()| encoder.finish())
                }
            };
            compressed.map(Bytes::from).map_err(|cause| Error::internal(format!("cannot compress: {cause}")))
        })
        .await
    }

    /// One uncompressed block (RFC 1951, 3.2.4), in this encoding's header and checksum.
    fn store(self, chunks: &[Bytes], length: u16) -> Vec<u8> {
        let mut out = Vec::with_capacity(usize::from(length) + 24);
        out.extend_from_slice(match self {
            Self::Gzip => b"\x1f\x8b\x08\0\0\0\0\0\0\xff\x01",
            Self::Deflate => b"\x78\x01\x01",
        });
        out.extend([length.to_le_bytes(), (!length).to_le_bytes()].as_flattened());
        let start = out.len();
        chunks.iter().for_each(|chunk| out.extend_from_slice(chunk));
        match self {
            Self::Gzip => {
                let mut crc = flate2::Crc::new();
                crc.update(&out[start..]);
                out.extend([crc.sum().to_le_bytes(), u32::from(length).to_le_bytes()].as_flattened());
            }
            Self::Deflate => {
                // Adler-32, whose sums cannot overflow on so few bytes.
                let add = |(low, high): (u32, u32), &byte: &u8| {
                    (low + u32::from(byte), high + low + u32::from(byte))
                };
                let (low, high) = out[start..].iter().fold((1, 0), add);
                out.extend((((high % 65521) << 16) | (low % 65521)).to_be_bytes());
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn inflation_undoes_compression_up_to_the_limit() {
        for encoding in [Encoding::Gzip, Encoding::Deflate] {
            let packed = encoding.compress(vec![vec![1; 500_000].into(), "end".into()]).await.unwrap();
            assert!(encoding.inflate(packed.clone(), 500_003).await.unwrap().ends_with(b"\x01end"));
            assert_eq!(encoding.inflate(packed.clone(), 500_002).await.unwrap_err().code(), Code::TooLarge);
            let cut = encoding.inflate(packed.slice(..packed.len() / 2), 1 << 20).await;
            assert_eq!(cut.unwrap_err().code(), Code::InvalidArgument);
        }
    }

    #[tokio::test]
    async fn a_short_body_is_wrapped_validly() {
        for encoding in [Encoding::Gzip, Encoding::Deflate] {
            for length in [0, 7, usize::from(STORED_BYTES)] {
                let packed = encoding.compress(vec![vec![255; length].into()]).await.unwrap();
                assert_eq!(encoding.inflate(packed, length).await.unwrap(), vec![255; length]);
            }
        }
    }

    #[test]
    fn weights_choose_the_encoding() {
        assert_eq!(Encoding::best_of("deflate, GZIP, br"), Some(Encoding::Gzip));
        assert_eq!(Encoding::best_of("gzip;q=0.5, deflate"), Some(Encoding::Deflate));
        assert_eq!(Encoding::best_of("gzip; q=0, br, identity"), None);
    }
}
