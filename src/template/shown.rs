//! A template as people may read it.

use serde_json::Value;

use super::{expression::FUNCTIONS, parameters::texts_in};
use crate::{
    events::{Hidden, MASK, Redactor},
    model::Map,
};

/// Masks the `secrets`, the values that hidden parameters declare, and what stands under a secret's name.
pub fn shown(template: &Value, secrets: &[String], redactor: &Redactor) -> Value {
    let mut secrets = secrets.to_vec();
    let Some(mut fields) = template.as_object().cloned() else { return Value::Null };
    let mut declared = fields.get_mut("parameters").map(Value::take);
    for (name, declaration) in declared.iter_mut().filter_map(Value::as_object_mut).flatten() {
        let is_hidden = declaration["hidden"] == true;
        for field in ["default", "allowed_values"] {
            let Some(value) = declaration.get_mut(field) else { continue };
            if is_hidden {
                secrets.extend(texts_in([&*value]));
                *value = if field == "default" { MASK.into() } else { [MASK].into() };
            } else if field == "default" {
                *value = redacted(name, value, redactor);
            }
        }
    }
    let hidden = Hidden::new(secrets);
    for (name, field) in &mut fields {
        match name.as_str() {
            "parameters" => *field = declared.take().unwrap_or_default(),
            // A resource may be called `password`.
            "resources" => field.as_object_mut().into_iter().flatten().for_each(|(_, resource)| {
                *resource = redacted("", resource, redactor);
            }),
            _ => *field = redacted("", field, redactor),
        }
        mask_texts(field, &hidden);
    }
    fields.into()
}

fn redacted(name: &str, written: &Value, redactor: &Redactor) -> Value {
    let mut holder = Map::from_iter([(name.to_owned(), written.clone())]);
    redactor.arguments(&mut [], &mut holder);
    let mut masked = holder.remove(name).unwrap_or_default();
    restore_functions(&mut masked, written);
    masked
}

/// `password: {get_param: x}` gives nothing away.
fn restore_functions(masked: &mut Value, written: &Value) {
    match (masked, written) {
        (masked, Value::Object(fields)) if fields.keys().any(|name| FUNCTIONS[..2].contains(&name.as_str())) => {
            *masked = written.clone();
        }
        (Value::Object(masked), _) => {
            masked.iter_mut().for_each(|(name, field)| restore_functions(field, &written[name]));
        }
        (Value::Array(masked), _) => {
            masked.iter_mut().enumerate().for_each(|(index, item)| restore_functions(item, &written[index]));
        }
        _ => {}
    }
}

/// Masks values only. A short secret would garble the keys, which cannot hold a parameter's value.
fn mask_texts(value: &mut Value, hidden: &Hidden) {
    match value {
        Value::Object(fields) => fields
            .iter_mut()
            .filter(|(name, _)| !["get_param", "type"].contains(&name.as_str()))
            .for_each(|(_, field)| mask_texts(field, hidden)),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_texts(item, hidden)),
        scalar if *scalar != MASK => hidden.mask(scalar),
        _ => {}
    }
}
