//! A JSON or YAML document that has been parsed, and not yet given a type.
//!
//! Every large type is decoded from a [`Part`] of one. Its code is then in the binary once,
//! whatever the format was, and what is wrong with a value is a [`Fault`] that knows its field.

use std::borrow::Cow;
use std::fmt;

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::fault::Fault;

/// The values lie in one list in the order of the text, from which they borrow where they can.
/// That reads several times faster than a tree such as [`serde_json::Value`].
#[derive(Debug)]
pub struct Document<'t>(Vec<Token<'t>>);

/// A list or an object knows how many tokens lie within it. Keys are `Text`.
#[derive(Debug)]
enum Token<'t> {
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Text(Cow<'t, str>),
    List(usize),
    Object(usize),
}

/// A string that borrows from the input wherever the format allows it.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Text<'t>(#[serde(borrow)] pub(crate) Cow<'t, str>);

/// One value of a document.
#[derive(Clone, Copy, Debug)]
pub struct Part<'d> {
    token: &'d Token<'d>,
    within: &'d [Token<'d>],
}

/// A type whose decoder is compiled once, in this crate. Each crate that called
/// [`Deserialize`] would get a copy of its own.
pub trait Decode: Sized {
    /// Reads the type from a whole object.
    fn decode(object: Part<'_>) -> Result<Self, Fault>;
}

impl<'t> Document<'t> {
    /// Parses JSON.
    pub fn of_json(text: &'t str) -> Result<Self, Fault> {
        serde_json::from_str(text).map_err(de::Error::custom)
    }

    /// The outermost value.
    pub fn root(&self) -> Part<'_> {
        Parts(&self.0).next().unwrap_or(Part::NULL)
    }
}

/// Gives a type to JSON that is already a tree.
pub fn from_value<T: de::DeserializeOwned>(value: &serde_json::Value) -> Result<T, Fault> {
    let document = Document::deserialize(value).map_err(<Fault as de::Error>::custom)?;
    T::deserialize(document.root())
}

impl<'d> Part<'d> {
    const NULL: Self = Self {
        token: &Token::Null,
        within: &[],
    };

    /// An object's field, which is null if it is absent.
    pub fn field(self, name: &str) -> Self {
        let mut parts = Parts(self.within);
        while let (Token::Object(_), Some(key), Some(value)) =
            (self.token, parts.next(), parts.next())
        {
            if key.as_text() == Some(name) {
                return value;
            }
        }
        Self::NULL
    }

    /// `None` for anything but text.
    pub fn as_text(self) -> Option<&'d str> {
        match self.token {
            Token::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Gives the value a type.
    pub(crate) fn decode<T: Deserialize<'d>>(self) -> Result<T, Fault> {
        T::deserialize(self)
    }

    fn items(self) -> Result<Children<'d>, Fault> {
        match self.token {
            Token::List(_) => Ok(self.children()),
            _ => Err(Fault::must_be("a list")),
        }
    }

    fn fields(self) -> Result<Children<'d>, Fault> {
        match self.token {
            Token::Object(_) => Ok(self.children()),
            _ => Err(Fault::must_be("an object")),
        }
    }

    fn children(self) -> Children<'d> {
        Children {
            rest: Parts(self.within),
            key: "",
            index: 0,
        }
    }
}

/// Values that follow each other.
#[derive(Clone)]
struct Parts<'d>(&'d [Token<'d>]);

impl<'d> Iterator for Parts<'d> {
    type Item = Part<'d>;

    fn next(&mut self) -> Option<Part<'d>> {
        let (token, rest) = self.0.split_first()?;
        let within;
        (within, self.0) = match token {
            Token::List(length) | Token::Object(length) => rest.split_at_checked(*length)?,
            _ => (&[][..], rest),
        };
        Some(Part { token, within })
    }
}

impl<'de> Deserialize<'de> for Document<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Few Kubernetes objects have fewer values.
        let mut tokens = Vec::with_capacity(256);
        Append(&mut tokens).deserialize(deserializer)?;
        Ok(Self(tokens))
    }
}

/// Adds the tokens of one value.
struct Append<'a, 't>(&'a mut Vec<Token<'t>>);

/// Adds a key, which is text even where YAML would take it for a number or a boolean.
struct AppendKey<'a, 't>(Append<'a, 't>);

impl<'t> Append<'_, 't> {
    fn push<E>(self, token: Token<'t>) -> Result<(), E> {
        self.0.push(token);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Append<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> DeserializeSeed<'de> for AppendKey<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_string(self.0)
    }
}

impl<'de> Visitor<'de> for Append<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.push(Token::Null)
    }

    fn visit_none<E>(self) -> Result<(), E> {
        self.push(Token::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.push(Token::Bool(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.push(Token::Unsigned(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.push(Token::Signed(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.push(Token::Float(value))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<(), E> {
        self.push(Token::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.push(Token::Text(text.to_owned().into()))
    }

    fn visit_string<E>(self, text: String) -> Result<(), E> {
        self.push(Token::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let start = self.0.len();
        self.0.push(Token::Null);
        while list.next_element_seed(Append(self.0))?.is_some() {}
        self.0[start] = Token::List(self.0.len() - start - 1);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let start = self.0.len();
        self.0.push(Token::Null);
        while object.next_key_seed(AppendKey(Append(self.0)))?.is_some() {
            object.next_value_seed(Append(self.0))?;
        }
        self.0[start] = Token::Object(self.0.len() - start - 1);
        Ok(())
    }
}

/// Hands out the items of a list or the fields of an object, and gives each fault its place.
struct Children<'d> {
    rest: Parts<'d>,
    key: &'d str,
    index: usize,
}

impl<'d> SeqAccess<'d> for Children<'d> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'d>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        let index = self.index;
        self.index += 1;
        let item = self.rest.next().map(|item| seed.deserialize(item));
        item.transpose().map_err(|fault| fault.in_item(index))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.clone().count())
    }
}

impl<'d> MapAccess<'d> for Children<'d> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'d>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        let Some(key) = self.rest.next() else {
            return Ok(None);
        };
        self.key = key.as_text().unwrap_or_default();
        seed.deserialize(key).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'d>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        let value = seed.deserialize(self.rest.next().unwrap_or(Part::NULL));
        value.map_err(|fault| fault.in_field(self.key))
    }
}

/// Defines methods of a deserializer that all do the same.
macro_rules! methods {
    ($part:ident, $visitor:ident: $($($name:ident($($unused:ty),*))+ => $body:block)+) => {$($(
        fn $name<V: Visitor<'d>>($part, $(_: $unused,)* $visitor: V) -> Result<V::Value, Fault> $body
    )+)+};
}

/// Each method calls only the visitor's method that fits, so no other is compiled.
impl<'d> Deserializer<'d> for Part<'d> {
    type Error = Fault;

    methods! { self, visitor:
        deserialize_any() => {
            match self.token {
                Token::Null => visitor.visit_unit(),
                Token::Bool(value) => visitor.visit_bool(*value),
                Token::Unsigned(value) => visitor.visit_u64(*value),
                Token::Signed(value) => visitor.visit_i64(*value),
                Token::Float(value) => visitor.visit_f64(*value),
                Token::Text(text) => visitor.visit_borrowed_str(text),
                Token::List(_) => visitor.visit_seq(self.children()),
                Token::Object(_) => visitor.visit_map(self.children()),
            }
        }
        deserialize_bool() => {
            match self.token {
                Token::Bool(value) => visitor.visit_bool(*value),
                _ => Err(Fault::must_be("true or false")),
            }
        }
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() => {
            let number: Option<Result<_, Fault>> = match self.token {
                Token::Unsigned(value) => Some(visitor.visit_u64(*value)),
                Token::Signed(value) => Some(visitor.visit_i64(*value)),
                _ => None,
            };
            (number.and_then(Result::ok)).ok_or_else(|| Fault::must_be("a whole number in range"))
        }
        deserialize_str() deserialize_string() deserialize_identifier() => {
            match self.token {
                Token::Text(text) => visitor.visit_borrowed_str(text),
                Token::Null => Err(de::Error::custom("the value is empty, but text is needed")),
                _ => Err(Fault::must_be("text")),
            }
        }
        deserialize_option() => {
            match self.token {
                Token::Null => visitor.visit_none(),
                _ => visitor.visit_some(self),
            }
        }
        deserialize_newtype_struct(&'static str) => { visitor.visit_newtype_struct(self) }
        deserialize_seq() deserialize_tuple(usize) => { visitor.visit_seq(self.items()?) }
        deserialize_map() deserialize_struct(&'static str, &'static [&'static str]) => {
            visitor.visit_map(self.fields()?).map_err(Fault::of_flattened)
        }
        deserialize_enum(&'static str, &'static [&'static str]) => {
            match self.token {
                Token::Text(name) => visitor.visit_enum(BorrowedStrDeserializer::new(name)),
                Token::Object(_) => visitor.visit_enum(MapAccessDeserializer::new(self.children())),
                _ => Err(Fault::must_be("text")),
            }
        }
        deserialize_ignored_any() => { visitor.visit_unit() }
    }

    forward_to_deserialize_any! {
        <V: Visitor<'d>> f32 f64 char bytes byte_buf unit unit_struct tuple_struct
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::*;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Sample {
        count: u8,
        is_on: bool,
        colour: Option<Colour>,
        names: BTreeMap<String, String>,
        children: Vec<Sample>,
        named: Option<Named>,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    enum Colour {
        Red,
        Blue,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Named {
        #[serde(flatten)]
        name: Name,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Name {
        name: Vec<String>,
    }

    #[test]
    fn a_document_holds_all_that_the_json_did() {
        let json =
            json!({"a": [1, -2, 0.5, null, [], {}], "b": {"c": "\"d\"", "e": true}, "f": "g"});
        let text = json.to_string();
        let document = Document::of_json(&text).unwrap();
        assert_eq!(Value::deserialize(document.root()).unwrap(), json);
        assert_eq!(document.root().field("f").as_text(), Some("g"));
        assert_eq!(document.root().field("c").as_text(), None);
    }

    #[test]
    fn a_fault_names_its_field_and_quotes_no_value() {
        for (json, message) in [
            (json!("p: hunter2"), "the value must be an object"),
            (
                json!({"children": [{}, {"count": 256}]}),
                "children[1].count: the value must be a whole number in range",
            ),
            (
                json!({"is_on": "hunter2"}),
                "is_on: the value must be true or false",
            ),
            (
                json!({"children": "hunter2"}),
                "children: the value must be a list",
            ),
            (
                json!({"names": {"a": 1}}),
                "names.a: the value must be text",
            ),
            (
                json!({"names": {"p hunter2": 1}}),
                "names.?: the value must be text",
            ),
            (
                json!({"colour": "Green"}),
                "colour: Green is not one of Red, Blue",
            ),
            (
                json!({"colour": "p: hunter2"}),
                "colour: the text is not one of Red, Blue",
            ),
            (json!({"named": {}}), "named: the object has no name"),
            (
                json!({"named": {"name": "hunter2"}}),
                "named: one of its fields has the wrong form",
            ),
        ] {
            assert_eq!(
                from_value::<Sample>(&json).unwrap_err().to_string(),
                message
            );
        }
    }
}
