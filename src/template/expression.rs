//! A template's values, and the functions in them. A template is read for functions once, before anything is
//! substituted, so no substituted value can become one.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashMap, HashSet},
};

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::parameters::{Parameter, Parameters, texts_in};
use crate::model::document::{Faults, Path, clip};
use crate::{
    events::MASK,
    model::{
        MAX_DEPTH, Map,
        deploy::{GET_PARAM, LIST_JOIN, MINION, has_function, scalar_text},
        depth,
    },
};

/// The most that substitution may add: to a whole template when it is checked, and to each step when it runs.
const MAX_SUBSTITUTED_BYTES: usize = 32 << 20;

pub(super) const FUNCTIONS: [&str; 3] = ["get_param", "get_attr", "list_join"];

pub enum Expression {
    /// With no function anywhere in it.
    Literal(Value),
    List(Vec<Expression>),
    Map(Vec<(String, Expression)>),
    /// A parameter's index, and keys into its value.
    Param(usize, Vec<Expression>),
    /// A resource's index, and keys into its attributes.
    Attr(usize, Vec<Expression>),
    Join(Box<[Expression; 2]>),
    /// In a rollout's step, the minion whose turn it is. It is left for the rollout to fill in.
    Minion,
    /// Stands in for a value that has a fault.
    Broken,
}

/// Reads values, and notes what they refer to.
pub struct Reader<'a> {
    pub parameters: &'a Parameters,
    pub resources: &'a IndexSet<String>,
    pub faults: &'a mut Faults,
    /// The resources that `get_attr` has named.
    pub reads: BTreeSet<usize>,
    /// Whether it is reading a rollout's `before` or `after`.
    pub is_in_step: bool,
}

impl Reader<'_> {
    pub fn read(&mut self, value: &Value, path: Path) -> Expression {
        let is_literal = |expression: &Expression| matches!(expression, Expression::Literal(_));
        match value {
            Value::Array(items) => match self.read_all(items, 0, path) {
                items if items.iter().all(is_literal) => {
                    Expression::Literal(items.into_iter().map(Expression::into_literal).collect())
                }
                items => Expression::List(items),
            },
            Value::Object(fields) => {
                let is_function = |name: &&String| FUNCTIONS.contains(&name.as_str());
                if let Some(name) = fields.keys().find(is_function) {
                    let path = path.key(name);
                    let function = match fields.len() {
                        1 => self.read_function(name, &fields[name], path),
                        _ => Err("must be the only key of its map".into()),
                    };
                    return function.inspect_err(|why| self.faults.add(path, why)).unwrap_or(Expression::Broken);
                }
                let fields: Vec<_> =
                    fields.iter().map(|(name, field)| (name.clone(), self.read(field, path.key(name)))).collect();
                if fields.iter().all(|(_, field)| is_literal(field)) {
                    let values = fields.into_iter().map(|(name, field)| (name, field.into_literal()));
                    return Expression::Literal(values.collect());
                }
                Expression::Map(fields)
            }
            scalar => Expression::Literal(scalar.clone()),
        }
    }

    fn read_all(&mut self, items: &[Value], first: usize, path: Path) -> Vec<Expression> {
        items.iter().enumerate().skip(first).map(|(index, item)| self.read(item, path.index(index))).collect()
    }

    fn read_function(&mut self, function: &str, arguments: &Value, path: Path) -> Result<Expression, String> {
        let arguments = arguments.as_array().map_or(std::slice::from_ref(arguments), Vec::as_slice);
        if function == "list_join" {
            let pair = self.read_all(arguments, 0, path).try_into();
            return pair.map(Expression::Join).map_err(|_| "takes a separator and a list".into());
        }
        let name = arguments.first().and_then(Value::as_str).ok_or("takes a name, or a list of a name and keys")?;
        let keys = self.read_all(arguments, 1, path);
        if function == "get_param" && name == MINION && self.is_in_step {
            return if keys.is_empty() { Ok(Expression::Minion) } else { Err("a minion's id has no keys".into()) };
        } else if function == "get_param" {
            let missing = || format!("there is no parameter {:?}", clip(name));
            return Ok(Expression::Param(self.parameters.0.get_index_of(name).ok_or_else(missing)?, keys));
        }
        let index = self.find_resource(name)?;
        self.reads.insert(index);
        Ok(Expression::Attr(index, keys))
    }

    pub fn find_resource(&self, name: &str) -> Result<usize, String> {
        self.resources.get_index_of(name).ok_or_else(|| format!("there is no resource {:?}", clip(name)))
    }
}

/// What resources have given, by their index.
#[derive(Default)]
pub struct Attributes {
    pub values: HashMap<usize, Value>,
    /// The resources whose attributes are a secret return.
    pub secret: HashSet<usize>,
    /// The parts of secret returns that other resources' attributes repeat.
    pub repeated: Vec<String>,
}

/// What functions are filled in from.
pub struct Scope<'a> {
    parameters: &'a Parameters,
    resources: &'a IndexSet<String>,
    /// `None` before the stack runs.
    attributes: Option<&'a Attributes>,
    /// The strings and numbers that `get_attr` has taken from secret returns.
    secrets: RefCell<Vec<String>>,
    masks_hidden: bool,
    bytes_left: Cell<usize>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FillError {
    /// It is known only when the stack runs, or it has a fault that was reported already.
    #[error("its value is not known")]
    Unknown,
    /// The resource with this index has no such attribute.
    #[error("{1}")]
    Missing(usize, String),
    #[error("{0}")]
    Wrong(String),
}

impl<'a> Scope<'a> {
    pub fn new(
        parameters: &'a Parameters,
        resources: &'a IndexSet<String>,
        attributes: Option<&'a Attributes>,
    ) -> Self {
        let secrets = RefCell::new(attributes.map(|all| all.repeated.clone()).unwrap_or_default());
        Self {
            parameters,
            resources,
            attributes,
            secrets,
            masks_hidden: false,
            bytes_left: MAX_SUBSTITUTED_BYTES.into(),
        }
    }

    /// The parts of secret returns that may be in what has been filled in. They are to be hidden.
    pub fn take_secrets(&self) -> Vec<String> {
        self.secrets.take()
    }

    /// Fills in a field that is never masked, such as a target, and so notes no secrets for it.
    pub fn fill_shown(&self, expression: &Expression) -> Result<Value, FillError> {
        let before = self.secrets.borrow().len();
        let filled = expression.fill(self);
        self.secrets.borrow_mut().truncate(before);
        filled
    }

    pub fn masking_hidden(self) -> Self {
        Self { masks_hidden: true, ..self }
    }

    fn spend(&self, bytes: usize) -> Result<(), FillError> {
        let spare = self.bytes_left.take().checked_sub(bytes);
        let too_much =
            || FillError::Wrong(format!("the substituted values are over {} MiB", MAX_SUBSTITUTED_BYTES >> 20));
        spare.map(|spare| self.bytes_left.set(spare)).ok_or_else(too_much)
    }

    /// A copy of what the keys lead to, or which key led nowhere.
    fn descend(&self, mut value: &Value, keys: &[Expression]) -> Result<Result<Value, String>, FillError> {
        for key in keys {
            let filled = key.fill(self)?;
            let text =
                scalar_text(&filled).ok_or_else(|| FillError::Wrong("a key must be a string or a number".into()))?;
            let inner = match value {
                Value::Array(items) => text.parse().ok().and_then(|index: usize| items.get(index)),
                other => other.get(&text),
            };
            match inner {
                Some(inner) => value = inner,
                None if key.may_hold_hidden(self.parameters) => return Ok(Err("such key".into())),
                None => return Ok(Err(format!("{:?}", clip(&text)))),
            }
        }
        // Fails early once the budget is used up, so that no more values are measured.
        self.spend(1)?;
        self.spend(weight(value))?;
        // The template around it adds its own depth.
        if depth(value) > MAX_DEPTH / 3 {
            return Err(FillError::Wrong(format!("a substituted value is nested more than {} deep", MAX_DEPTH / 3)));
        }
        Ok(Ok(value.clone()))
    }
}

impl Expression {
    fn into_literal(self) -> Value {
        if let Self::Literal(value) = self { value } else { Value::Null }
    }

    pub fn fill(&self, scope: &Scope) -> Result<Value, FillError> {
        match self {
            Self::Literal(value) => Ok(value.clone()),
            Self::List(items) => items.iter().map(|item| item.fill(scope)).collect(),
            Self::Map(fields) => {
                let filled = fields.iter().map(|(name, field)| Ok((name.clone(), field.fill(scope)?)));
                filled.collect::<Result<Map, _>>().map(Value::Object)
            }
            Self::Param(index, keys) => {
                let (name, parameter) = scope.parameters.0.get_index(*index).ok_or(FillError::Unknown)?;
                let found = scope.descend(parameter.value.as_ref().ok_or(FillError::Unknown)?, keys)?;
                match found.map_err(|key| FillError::Wrong(format!("get_param: {} has no {key}", clip(name))))? {
                    Value::Array(_) if parameter.hidden && scope.masks_hidden => Ok([MASK].into()),
                    _ if parameter.hidden && scope.masks_hidden => Ok(MASK.into()),
                    value => Ok(value),
                }
            }
            Self::Attr(index, keys) => {
                let missing =
                    |key| FillError::Missing(*index, format!("get_attr: {} gave no {key}", scope.resources[*index]));
                let Attributes { values, secret, .. } = scope.attributes.ok_or(FillError::Unknown)?;
                let given = values.get(index).ok_or_else(|| missing("data, or its job is purged or expired".into()))?;
                let value = scope.descend(given, keys)?.map_err(missing)?;
                scope.secrets.borrow_mut().extend(texts_in(secret.contains(index).then_some(&value)));
                Ok(value)
            }
            Self::Join(pair) => {
                let wrong =
                    || FillError::Wrong("list_join takes a string, and a list of strings, numbers and booleans".into());
                let Value::String(separator) = pair[0].fill(scope)? else { return Err(wrong()) };
                let Value::Array(items) = pair[1].fill(scope)? else { return Err(wrong()) };
                if pair[1].any(&|part| matches!(part, Self::Minion)) {
                    return Ok(json!({LIST_JOIN: [separator, items]}));
                }
                let parts = items.iter().map(scalar_text).collect::<Option<Vec<_>>>().ok_or_else(wrong)?;
                scope.spend(separator.len().saturating_mul(parts.len()))?;
                Ok(parts.join(&separator).into())
            }
            Self::Minion => Ok(json!({GET_PARAM: MINION})),
            Self::Broken => Err(FillError::Unknown),
        }
    }

    /// Fills in a check, a step or a rollback as far as its values are known, so that its function can be judged before
    /// they are. Sets `is_partial` if any is left out.
    pub fn fill_known(&self, scope: &Scope, is_partial: &mut bool) -> Result<Option<Value>, FillError> {
        match self {
            Self::List(items) => {
                let filled = items.iter().map(|item| Ok(item.fill_known(scope, is_partial)?.unwrap_or_default()));
                filled.collect::<Result<_, _>>().map(Some)
            }
            Self::Map(fields) => {
                let mut filled = Map::new();
                for (name, field) in fields {
                    // A target that is not known yet counts as every minion.
                    let value = field.fill_known(scope, is_partial)?.or_else(|| (name == "tgt").then(|| "*".into()));
                    filled.extend(value.map(|value| (name.clone(), value)));
                }
                Ok(Some(filled.into()))
            }
            _ => match self.fill(scope) {
                Err(FillError::Unknown) => {
                    *is_partial = true;
                    Ok(None)
                }
                other => other.map(Some),
            },
        }
    }

    /// Whether a value that is filled in would be read as a function by a rollout's step.
    pub fn substitutes_function(&self, scope: &Scope) -> bool {
        self.any(&|part| {
            matches!(part, Self::Param(..) | Self::Attr(..)) && part.fill(scope).is_ok_and(|own| has_function(&own))
        })
    }

    fn any(&self, holds: &impl Fn(&Self) -> bool) -> bool {
        holds(self)
            || match self {
                Self::Literal(_) | Self::Minion | Self::Broken => false,
                Self::List(inner) | Self::Param(_, inner) | Self::Attr(_, inner) => {
                    inner.iter().any(|item| item.any(holds))
                }
                Self::Map(fields) => fields.iter().any(|(_, field)| field.any(holds)),
                Self::Join(pair) => pair.iter().any(|item| item.any(holds)),
            }
    }

    pub fn uses_parameter(&self, parameters: &Parameters, wanted: impl Fn(&Parameter) -> bool) -> bool {
        self.any(&|part| matches!(part, Self::Param(index, _) if wanted(&parameters.0[*index])))
    }

    pub fn uses_hidden(&self, parameters: &Parameters) -> bool {
        self.uses_parameter(parameters, |parameter| parameter.hidden)
    }

    pub fn is_function(&self) -> bool {
        matches!(self, Self::Param(..) | Self::Attr(..) | Self::Join(_) | Self::Minion)
    }

    /// Whether a parameter or an attribute gives any part of it.
    pub fn is_substituted(&self) -> bool {
        self.any(&|part| matches!(part, Self::Param(..) | Self::Attr(..)))
    }

    pub fn uses_attributes(&self) -> bool {
        self.any(&|part| matches!(part, Self::Attr(..)))
    }

    /// A field of a map that has a function in it.
    pub fn field(&self, name: &str) -> Option<&Self> {
        self.fields().iter().find(|(own, _)| own == name).map(|(_, field)| field)
    }

    /// The fields of a map that has a function in it.
    pub fn fields(&self) -> &[(String, Self)] {
        if let Self::Map(fields) = self { fields } else { &[] }
    }

    pub fn may_hold_hidden(&self, parameters: &Parameters) -> bool {
        self.uses_attributes() || self.uses_hidden(parameters)
    }
}

/// About how much memory a value takes.
fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => fields.iter().map(|(name, field)| name.len() + weight(field)).sum(),
            _ => 0,
        }
}
