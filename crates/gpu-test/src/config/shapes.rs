//! Keys that may be written in more than one shape.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::Value;
use super::coverage::CoverageKeys;
use super::keys::{Cache, Shards, Step, WhenChanged};

/// A list, which may be written as its only item.
pub(crate) struct List<T>(Vec<T>);

/// A map, which may be written as the value of its main key.
pub(crate) struct Shorthand<T>(T);

/// A type that can be read from a string, and perhaps also from a list or a map.
pub(crate) trait Shapes<'de>: Sized {
    const EXPECTED: &'static str;
    const MAY_BE_A_NUMBER: bool = false;

    fn from_text(text: Value) -> Self;

    fn from_list<A: SeqAccess<'de>>(_: A) -> Result<Self, A::Error> {
        Err(de::Error::invalid_type(Unexpected::Seq, &Self::EXPECTED))
    }

    fn from_map<A: MapAccess<'de>>(_: A) -> Result<Self, A::Error> {
        Err(de::Error::invalid_type(Unexpected::Map, &Self::EXPECTED))
    }
}

impl Shapes<'_> for Value {
    const EXPECTED: &'static str = "a string";

    fn from_text(text: Value) -> Self {
        text
    }
}

impl<'de, T: Shapes<'de> + Deserialize<'de>> Shapes<'de> for List<T> {
    const EXPECTED: &'static str = "a list";

    fn from_text(text: Value) -> Self {
        Self(vec![T::from_text(text)])
    }

    fn from_list<A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Self)
    }

    fn from_map<A: MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
        Ok(Self(vec![T::from_map(map)?]))
    }
}

impl<'de> Shapes<'de> for Shorthand<Step> {
    const EXPECTED: &'static str = "a command, or a map with `run`";

    fn from_text(text: Value) -> Self {
        Self(Step { run: text.0.value, ..Step::default() })
    }

    fn from_map<A: MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
        Step::deserialize(MapAccessDeserializer::new(map)).map(Self)
    }
}

impl<'de> Shapes<'de> for Shorthand<WhenChanged> {
    const EXPECTED: &'static str = "a list of patterns, or a map with `regex`";

    fn from_text(text: Value) -> Self {
        Self(WhenChanged { paths: Some(List::from_text(text)), regex: None })
    }

    fn from_list<A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        Ok(Self(WhenChanged { paths: Some(List::from_list(list)?), regex: None }))
    }

    fn from_map<A: MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
        WhenChanged::deserialize(MapAccessDeserializer::new(map)).map(Self)
    }
}

impl<'de> Shapes<'de> for Shorthand<CoverageKeys> {
    const EXPECTED: &'static str = "true, false, or a map with keys such as `source`";

    fn from_text(text: Value) -> Self {
        Self(CoverageKeys::switched(text))
    }

    fn from_map<A: MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
        CoverageKeys::deserialize(MapAccessDeserializer::new(map)).map(Self)
    }
}

impl<'de> Shapes<'de> for Shorthand<Cache> {
    const EXPECTED: &'static str = "a path, or a map with `path`";

    fn from_text(text: Value) -> Self {
        Self(Cache { path: List::from_text(text), key_files: None, key: None, incremental: None })
    }

    fn from_map<A: MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
        Cache::deserialize(MapAccessDeserializer::new(map)).map(Self)
    }
}

impl<'de> Shapes<'de> for Shorthand<Shards> {
    const EXPECTED: &'static str = "a number of shards, or a map with `target`";
    const MAY_BE_A_NUMBER: bool = true;

    fn from_text(text: Value) -> Self {
        Self(Shards { count: Some(text), target: None, max: None })
    }

    fn from_map<A: MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
        Shards::deserialize(MapAccessDeserializer::new(map)).map(Self)
    }
}

/// A visitor is not told the line and the column. So bare text stays a string here, and becomes a
/// [`Value`] once `Spanned` has supplied them.
enum Written<T> {
    Bare(String),
    InFull(T),
}

impl<'de, T: Shapes<'de>> Deserialize<'de> for Written<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(AnyShape(PhantomData))
    }
}

struct AnyShape<T>(PhantomData<T>);

impl<'de, T: Shapes<'de>> Visitor<'de> for AnyShape<T> {
    type Value = Written<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    /// YAML reads `true` as a boolean, but in `setup` it is a command.
    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Written::Bare(value.to_string()))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        if !T::MAY_BE_A_NUMBER {
            return Err(de::Error::invalid_type(Unexpected::Unsigned(number), &self));
        }
        Ok(Written::Bare(number.to_string()))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Written::Bare(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        T::from_list(list).map(Written::InFull)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::from_map(map).map(Written::InFull)
    }
}

macro_rules! read_in_any_shape {
    ($($name:ident reads as $target:ty),*) => {$(
        impl<'de, T> Deserialize<'de> for $name<T>
        where
            Self: Shapes<'de>,
        {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let Spanned { value, referenced, defined, .. } = Spanned::deserialize(from)?;
                Ok(match value {
                    Written::Bare(text) => Self::from_text(Value(Spanned::new(text, referenced, defined))),
                    Written::InFull(whole) => whole,
                })
            }
        }

        impl<T> Deref for $name<T> {
            type Target = $target;

            fn deref(&self) -> &$target {
                &self.0
            }
        }
    )*};
}
read_in_any_shape!(List reads as [T], Shorthand reads as T);
