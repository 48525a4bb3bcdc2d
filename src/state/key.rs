//! Keys that know the type of their value, so that a record cannot be read or written as another.

use std::marker::PhantomData;

use crate::store::Version;

/// The key of one record of type `T`. Only the tables can make one.
#[derive(Debug)]
pub struct Key<T> {
    pub(super) text: String,
    value: PhantomData<fn() -> T>,
}

impl<T> Key<T> {
    pub(super) fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            value: PhantomData,
        }
    }
}

impl<T> Clone for Key<T> {
    fn clone(&self) -> Self {
        Self::new(&self.text)
    }
}

/// What the keys of some records of type `T` start with.
pub struct Prefix<T> {
    pub(super) text: String,
    value: PhantomData<fn() -> T>,
}

impl<T> Prefix<T> {
    pub(super) fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            value: PhantomData,
        }
    }

    pub(super) fn key(&self, rest: impl std::fmt::Display) -> Key<T> {
        Key::new(format!("{}{rest}", self.text))
    }

    /// The part of one of its keys that follows the prefix.
    pub(super) fn rest<'a>(&self, key: &'a Key<T>) -> &'a str {
        &key.text[self.text.len()..]
    }
}

/// A record as it was read. A transaction can require that it still has this version.
#[derive(Clone, Debug)]
pub struct Stored<T> {
    pub key: Key<T>,
    pub version: Version,
    pub value: T,
}
