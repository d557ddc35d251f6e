//! A query whose conditions depend on a filter.

use sqlx::AssertSqlSafe;

use super::{
    query::{Query, sql},
    value::{Param, ToParam},
};

/// Its text is all saltgate's own: whatever a user gave is a parameter.
#[derive(Clone, Default)]
pub struct Conditions {
    text: String,
    params: Vec<Param<'static>>,
}

impl Conditions {
    /// The placeholder that stands for `value`.
    pub fn bind(&mut self, value: impl ToParam<'static>) -> String {
        self.params.push(ToParam::param(Some(value)));
        format!("${}", self.params.len())
    }

    pub fn and(&mut self, condition: &str) {
        self.text += &format!(" AND {condition}");
    }

    /// Adds a test such as `id <`, if there is a value to follow it.
    pub fn compare(&mut self, test: &str, value: Option<impl ToParam<'static>>) {
        if let Some(value) = value {
            let value = self.bind(value);
            self.and(&format!("{test} {value}"));
        }
    }

    /// `write` gets what follows `WHERE`, and gives the statement.
    pub fn query(self, write: impl FnOnce(&str) -> String) -> Query<'static> {
        sql(AssertSqlSafe(write(&format!("TRUE{}", self.text)))).bind_all(self.params).keep_plan(false)
    }
}
