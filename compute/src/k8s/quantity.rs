//! Kubernetes resource quantities, on integers.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const NANO: i128 = 1_000_000_000;
/// Kubernetes caps magnitudes here.
const MAX_NANOS: i128 = i64::MAX as i128 * NANO;
const MAX_LENGTH: usize = 128;
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// An exact amount. Equal amounts are equal however they are spelled, and print in Kubernetes'
/// canonical form.
///
/// ```
/// use hostcap_compute::k8s::Quantity;
///
/// let half: Quantity = "0.5Gi".parse()?;
/// assert_eq!(half.to_string(), "512Mi");
/// # Ok::<(), hostcap_compute::k8s::InvalidQuantity>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Notation {
    Binary,
    #[default]
    Decimal,
    Exponent,
}

/// Text that is not a Kubernetes quantity. Its message quotes the text and says why.
#[derive(Debug, thiserror::Error)]
#[error(
    "{} is not a quantity such as 512Mi, 1.5G or 250m: {cause}",
    crate::text::fault::quoted(text)
)]
pub struct InvalidQuantity {
    text: String,
    cause: &'static str,
}

impl Quantity {
    /// Prints with a binary suffix.
    pub fn from_bytes(bytes: u64) -> Self {
        Self {
            nanos: 0,
            notation: Notation::Binary,
        }
        .with_nanos(i128::from(bytes) * NANO)
    }

    /// Thousandths, as of a CPU.
    pub fn from_millis(millis: impl Into<i128>) -> Self {
        Self::default().with_nanos(millis.into().saturating_mul(1_000_000))
    }

    /// Another amount in the same notation.
    pub(crate) fn with_nanos(self, nanos: i128) -> Self {
        Self {
            nanos: nanos.clamp(-MAX_NANOS, MAX_NANOS),
            ..self
        }
    }

    /// The exact amount, in billionths.
    pub(crate) fn nanos(self) -> i128 {
        self.nanos
    }

    /// Whole units, rounded away from zero as Kubernetes does.
    pub fn units(self) -> i64 {
        let magnitude = i64::try_from((self.nanos.abs() + NANO - 1) / NANO).unwrap_or(i64::MAX);
        if self.nanos < 0 {
            -magnitude
        } else {
            magnitude
        }
    }

    /// Whole units, rounded up. A negative amount counts as none.
    pub(crate) fn bytes(self) -> u64 {
        self.units().max(0).unsigned_abs()
    }

    /// Thousandths, rounded up. A negative amount counts as none.
    pub fn millis(self) -> u64 {
        let millis = self.nanos.max(0).unsigned_abs().div_ceil(1_000_000);
        u64::try_from(millis).unwrap_or(u64::MAX)
    }

    /// Whether the amount is exactly zero, with no rounding to whole units.
    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }
}

impl std::iter::Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        let sum = amounts.reduce(|sum, amount| sum.with_nanos(sum.nanos + amount.nanos));
        sum.unwrap_or_default()
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        parse(text).map_err(|cause| InvalidQuantity {
            text: text.chars().take(MAX_LENGTH).collect(),
            cause,
        })
    }
}

fn parse(text: &str) -> Result<Quantity, &'static str> {
    if text.len() > MAX_LENGTH {
        return Err("it is longer than 128 characters");
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = unsigned.split_at(number_end.unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return Err("it does not start with a number");
    }
    let (notation, kibi_power, exponent) = parse_suffix(suffix).ok_or("its suffix is unknown")?;

    // Decimal digits, least significant first, so that no length of input can overflow.
    let digits = whole.bytes().chain(fraction.bytes()).rev();
    let mut digits: Vec<u32> = digits.map(|digit| u32::from(digit - b'0')).collect();
    for _ in 0..kibi_power {
        digits.extend([0; 4]);
        let mut carry = 0;
        for digit in &mut digits {
            carry += *digit * 1024;
            (*digit, carry) = (carry % 10, carry / 10);
        }
    }
    let (mut nanos, mut below_a_nano) = (0i128, false);
    let lowest_power = exponent + 9 - fraction.len() as i64;
    for (digit, power) in digits.into_iter().zip(lowest_power..) {
        match u32::try_from(power.min(30)) {
            Ok(power) => nanos += i128::from(digit) * 10i128.pow(power),
            Err(_) => below_a_nano |= digit != 0,
        }
    }
    nanos += i128::from(below_a_nano);
    let sign = if text.starts_with('-') { -1 } else { 1 };
    Ok(Quantity { nanos: 0, notation }.with_nanos(sign * nanos))
}

/// The notation, and the powers of 1024 and of 10 that the suffix stands for.
fn parse_suffix(suffix: &str) -> Option<(Notation, usize, i64)> {
    let mut decimal = DECIMAL_SUFFIXES.into_iter().zip((-9..).step_by(3));
    if let Some((_, exponent)) = decimal.find(|(known, _)| *known == suffix) {
        return Some((Notation::Decimal, 0, exponent));
    }
    if let Some(power) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Notation::Binary, power, 0));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((Notation::Exponent, 0, exponent.into()))
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.pad("0");
        }
        let reduce = |mut value: i128, base: i128, steps: usize| {
            let mut step = 0;
            while step + 1 < steps && value % base == 0 {
                (value, step) = (value / base, step + 1);
            }
            (value, step)
        };
        let whole_kibi_or_more = self.nanos % NANO == 0 && self.nanos.abs() >= 1024 * NANO;
        if self.notation == Notation::Binary && whole_kibi_or_more {
            let (value, step) = reduce(self.nanos / NANO, 1024, BINARY_SUFFIXES.len());
            return f.pad(&format!("{value}{}", BINARY_SUFFIXES[step]));
        }
        let (value, step) = reduce(self.nanos, 1000, DECIMAL_SUFFIXES.len());
        match (self.notation, step as i64 * 3 - 9) {
            (Notation::Exponent, exponent) if exponent != 0 => {
                f.pad(&format!("{value}e{exponent}"))
            }
            _ => f.pad(&format!("{value}{}", DECIMAL_SUFFIXES[step])),
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity such as 512Mi")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

impl JsonSchema for Quantity {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": MAX_LENGTH,
            "pattern": r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn prints_the_canonical_form() {
        for (text, canonical) in [
            ("0.5Gi", "512Mi"),
            ("1.5Gi", "1536Mi"),
            ("1024Mi", "1Gi"),
            ("0.5Ki", "512"),
            ("0.1Ki", "102400m"),
            ("1.5", "1500m"),
            ("1000", "1k"),
            ("+63500m", "63500m"),
            ("-.5", "-500m"),
            ("12e6", "12e6"),
            ("1E", "1E"),
            ("1e-20", "1e-9"),
            ("0.0000000001", "1n"),
            ("0Gi", "0"),
            ("9007199254740993", "9007199254740993"),
            ("99Ei", "9223372036854775807"),
            ("1e999999", "9223372036854775807"),
        ] {
            assert_eq!(
                text.parse::<Quantity>().unwrap().to_string(),
                canonical,
                "{text}"
            );
        }
    }

    #[test]
    fn refuses_what_kubernetes_refuses() {
        for text in [
            "", "Gi", "1GB", "1K", "1 Gi", "1.2.3", "--1", "1e", "1e1.5", "1mi",
        ] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]
        #[test]
        fn printing_keeps_the_amount(
            text in r"[+-]?[0-9]{1,25}(\.[0-9]{0,25})?([KMGTPE]i|[numkMGTPE]|e-?[0-9]{1,2})?"
        ) {
            let quantity: Quantity = text.parse().unwrap();
            prop_assert_eq!(quantity.to_string().parse::<Quantity>().unwrap(), quantity);
        }
    }
}
