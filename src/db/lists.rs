//! SQL that takes a JSON list as one parameter, in either dialect.

use super::pools::Db;

impl Db {
    /// For `FROM`: a row for each item of the list, in the column `value`.
    pub fn items(&self, list: &str) -> String {
        self.dialect(format!("jsonb_array_elements({list}::jsonb)"), format!("json_each({list})"))
    }

    /// Follows a column, and tests whether it is one of the list's texts.
    pub fn in_texts(&self, list: &str) -> String {
        self.is_in("value", list)
    }

    pub fn in_integers(&self, list: &str) -> String {
        self.is_in("CAST(value AS BIGINT)", list)
    }

    /// The list has each in hexadecimal.
    pub fn in_bytes(&self, list: &str) -> String {
        self.is_in(&self.bytes_of("value"), list)
    }

    fn is_in(&self, item: &str, list: &str) -> String {
        self.dialect(
            format!("= ANY (ARRAY(SELECT {item} FROM jsonb_array_elements_text({list}::jsonb)))"),
            format!("IN (SELECT {item} FROM json_each({list}))"),
        )
    }

    /// The bytes that a text has in hexadecimal.
    pub fn bytes_of(&self, hex: &str) -> String {
        self.dialect(format!("decode({hex}, 'hex')"), format!("unhex({hex})"))
    }

    /// Bytes in lower-case hexadecimal. A null may become an empty text.
    pub fn hex_of(&self, bytes: &str) -> String {
        self.dialect(format!("encode({bytes}, 'hex')"), format!("lower(hex({bytes}))"))
    }
}
