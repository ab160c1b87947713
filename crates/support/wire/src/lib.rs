//! Protocol definitions and the protobuf text format.
//!
//! Each package under `proto/` is a module here, such as [`inference`].

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, MessageDescriptor};

mod growth;
pub mod tensorflow;
pub mod text;

#[allow(clippy::all, clippy::unwrap_used)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}
pub use generated::*;
pub use growth::{Unfit, check_growth};

/// Every file of ours and its imports, as an encoded `FileDescriptorSet`.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Decoded at first use, so a server that reads no text and reflects on nothing never pays for it.
#[expect(clippy::expect_used, reason = "the build script has compiled these very bytes")]
pub fn descriptors() -> &'static DescriptorPool {
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(FILE_DESCRIPTOR_SET).expect("valid descriptors"));
    &POOL
}

/// The descriptor of a message that this crate generated.
#[expect(clippy::expect_used, reason = "types and descriptors come from the same files")]
pub fn descriptor<M: prost::Name>() -> MessageDescriptor {
    descriptors().get_message_by_name(&M::full_name()).expect("a message of this crate")
}
