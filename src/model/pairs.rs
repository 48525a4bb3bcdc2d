//! Stores a map as a list of pairs, since a key in JSON must be a string.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<'a, M, S>(map: &'a M, serializer: S) -> Result<S::Ok, S::Error>
where
    &'a M: IntoIterator<Item: Serialize>,
    S: Serializer,
{
    serializer.collect_seq(map)
}

pub fn deserialize<'de, M, D>(deserializer: D) -> Result<M, D::Error>
where
    M: IntoIterator<Item: Deserialize<'de>> + FromIterator<M::Item>,
    D: Deserializer<'de>,
{
    Vec::<M::Item>::deserialize(deserializer).map(M::from_iter)
}
