//! Numbers, as flags and files spell them.

/// The value of a global variable.
pub fn number(value: &str) -> Result<i128, String> {
    let value = value.trim();
    let number = match (value, value.strip_prefix("0x").or(value.strip_prefix("0X"))) {
        ("true", _) => Ok(1),
        ("false", _) => Ok(0),
        (_, Some(hex)) => i128::from_str_radix(hex, 16),
        (_, None) => value.parse(),
    };
    number.map_err(|_| "the value must be a whole number, true or false".into())
}

/// The address of a heap.
pub fn address(value: &str) -> Result<u64, String> {
    let address = number(value).ok().and_then(|number| number.try_into().ok());
    address.ok_or_else(|| "expected an address, such as 0x200000000000".into())
}
