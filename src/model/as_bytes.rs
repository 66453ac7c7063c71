//! For `#[serde(with)]`: an array as one copy of its bytes, where serde would take each item in turn.

use bytemuck::Pod;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

#[inline]
pub fn serialize<S: Serializer>(value: &impl Pod, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytemuck::bytes_of(value))
}

#[inline]
pub fn deserialize<'a, T: Pod, D: Deserializer<'a>>(deserializer: D) -> Result<T, D::Error> {
    bytemuck::try_pod_read_unaligned(<&[u8]>::deserialize(deserializer)?).map_err(Error::custom)
}
