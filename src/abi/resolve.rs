//! Follows an ABI's references from a logged type down to its last field.
//!
//! `fuel-abi-types` can do that too, but it recurses without a limit and panics on a reference that leads nowhere.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fuel_abi_types::abi::program::{
    ConcreteTypeId, ProgramABI, TypeApplication, TypeConcreteDeclaration, TypeId,
    TypeMetadataDeclaration,
};

use super::types::{Component, Form, Type};
use crate::util::text::excerpt;
use crate::values::Id;

pub(super) const MAX_DEPTH: usize = 48;
/// Each reference that is followed is a step, and so is each stretch of a name.
pub(super) const MAX_STEPS: usize = 2_000_000;
const NAME_BYTES_PER_STEP: usize = 32;

/// The type that each generic parameter stands for, by the parameter's id.
type Arguments = Vec<(usize, Arc<Type>)>;

/// A declaration's id, and the shape of each of its arguments.
type Instance = (usize, Vec<(usize, Id)>);

/// An error says what is wrong with the type.
type Resolved = Result<Arc<Type>, String>;

pub(super) struct Resolver<'a> {
    concrete: HashMap<&'a ConcreteTypeId, &'a TypeConcreteDeclaration>,
    declared: HashMap<usize, &'a TypeMetadataDeclaration>,
    known: HashMap<Instance, Arc<Type>>,
    pub steps: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(abi: &'a ProgramABI) -> Self {
        Self {
            concrete: abi.concrete_types.iter().map(|it| (&it.concrete_type_id, it)).collect(),
            declared: abi.metadata_types.iter().map(|it| (it.metadata_type_id.0, it)).collect(),
            known: HashMap::new(),
            steps: 0,
        }
    }

    /// Such as `struct events::Swap`.
    pub fn declaration_of(&self, id: &ConcreteTypeId) -> Option<&'a str> {
        self.concrete.get(id).map(|concrete| &*concrete.type_field)
    }

    /// `depth` is how many references have led here.
    pub fn concrete(&mut self, id: &ConcreteTypeId, depth: usize) -> Resolved {
        let concrete = *self.concrete.get(id).ok_or_else(|| undeclared(&id.0))?;
        self.step(&concrete.type_field, depth)?;
        match (&concrete.alias_of, &concrete.metadata_type_id) {
            (Some(target), _) => self.concrete(target, depth + 1),
            // forc declares a struct with no fields by its name alone.
            (None, None) => plain_or_empty(&concrete.type_field).map(Type::new),
            (None, Some(declared)) => {
                let given = concrete.type_arguments.iter().flatten();
                let given = given.map(|id| self.concrete(id, depth + 1));
                let given = given.collect::<Result<_, _>>()?;
                self.declared(declared.0, given, &Vec::new(), depth + 1)
            }
        }
    }

    fn step(&mut self, name: &str, depth: usize) -> Result<(), String> {
        self.steps += 1 + name.len() / NAME_BYTES_PER_STEP;
        // A type takes up to three references to reach.
        if depth > 3 * MAX_DEPTH || self.steps > MAX_STEPS { Err(too_deep()) } else { Ok(()) }
    }

    fn applied(&mut self, part: &TypeApplication, around: &Arguments, depth: usize) -> Resolved {
        self.step(&part.name, depth)?;
        match &part.type_id {
            TypeId::Concrete(id) => self.concrete(id, depth + 1),
            TypeId::Metadata(id) => {
                let given = part.type_arguments.iter().flatten();
                let given = given.map(|argument| self.applied(argument, around, depth + 1));
                let given = given.collect::<Result<_, _>>()?;
                self.declared(id.0, given, around, depth + 1)
            }
        }
    }

    fn declared(
        &mut self,
        id: usize,
        given: Vec<Arc<Type>>,
        around: &Arguments,
        depth: usize,
    ) -> Resolved {
        let declared = *self.declared.get(&id).ok_or_else(|| undeclared(&id.to_string()))?;
        self.steps += around.len();
        self.step(&declared.type_field, depth)?;
        if let Some((_, argument)) = around.iter().find(|(parameter, _)| *parameter == id) {
            return Ok(argument.clone());
        }
        // A tuple or an array has no parameters of its own, and uses those of the type around it.
        let arguments: Arguments = match &declared.type_parameters {
            Some(own) if !given.is_empty() => own.iter().map(|id| id.0).zip(given).collect(),
            _ => around.clone(),
        };
        let key = (id, arguments.iter().map(|(id, argument)| (*id, argument.shape)).collect());
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let resolved = match &declared.alias_of {
            Some(target) => self.declared(target.0, Vec::new(), &arguments, depth + 1)?,
            None => Type::new(self.form(declared, &arguments, depth)?),
        };
        if resolved.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        self.known.insert(key, resolved.clone());
        Ok(resolved)
    }

    fn form(
        &mut self,
        declared: &TypeMetadataDeclaration,
        arguments: &Arguments,
        depth: usize,
    ) -> Result<Form, String> {
        let name = &*declared.type_field;
        if let Ok(form) = plain(name) {
            return Ok(form);
        }
        let malformed = || format!("{} is not declared as Sway declares it", excerpt(name));
        if name == "struct std::vec::Vec" {
            let [(_, item)] = &arguments[..] else { return Err(malformed()) };
            return Ok(Form::List { item: item.clone(), length: None });
        }

        let (mut members, mut names) = (Vec::new(), HashSet::new());
        for part in declared.components.iter().flatten() {
            members.push(Component::new(&part.name, self.applied(part, arguments, depth + 1)?));
            names.insert(&part.name);
        }
        let has_distinct_names = names.len() == members.len();
        Ok(match (name, &members[..]) {
            ("enum std::option::Option", [none, some]) if none.of.is_unit() => {
                Form::Option(some.of.clone())
            }
            (_, [item]) if name.starts_with('[') => {
                let length = number_between(name, "[_;", "]").ok_or_else(malformed)?;
                Form::List { item: item.of.clone(), length: Some(length) }
            }
            _ if name.starts_with('(') => {
                Form::Tuple(members.into_iter().map(|member| member.of).collect())
            }
            _ if !has_distinct_names => return Err(malformed()),
            _ if name.starts_with("struct ") => Form::Struct(members),
            _ if name.starts_with("enum ") => Form::Enum(members),
            _ => plain(name)?,
        })
    }
}

/// The types that their name says everything about.
fn plain(name: &str) -> Result<Form, String> {
    Ok(match name {
        "()" => Form::Unit,
        "!" => Form::Enum(Vec::new()),
        "bool" => Form::Bool,
        "u8" => Form::Unsigned { bytes: 1 },
        "u16" => Form::Unsigned { bytes: 2 },
        "u32" => Form::Unsigned { bytes: 4 },
        "u64" | "raw untyped ptr" => Form::Unsigned { bytes: 8 },
        "u128" | "struct std::u128::U128" => Form::Unsigned { bytes: 16 },
        "u256" => Form::Unsigned { bytes: 32 },
        "b256"
        | "struct std::address::Address"
        | "struct std::asset_id::AssetId"
        | "struct std::contract_id::ContractId" => Form::Bytes { length: Some(32) },
        "struct std::b512::B512" => Form::Bytes { length: Some(64) },
        "raw untyped slice" | "struct std::bytes::Bytes" => Form::Bytes { length: None },
        "str" | "struct std::string::String" => Form::Text { length: None },
        _ => match number_between(name, "str[", "]") {
            length @ Some(_) => Form::Text { length },
            None => return Err(format!("{} is no type that can be decoded", excerpt(name))),
        },
    })
}

fn plain_or_empty(name: &str) -> Result<Form, String> {
    plain(name).or_else(|why| match name.split_once(' ') {
        Some(("struct", _)) => Ok(Form::Struct(Vec::new())),
        Some(("enum", _)) => Ok(Form::Enum(Vec::new())),
        _ => Err(why),
    })
}

fn number_between(name: &str, before: &str, after: &str) -> Option<u64> {
    name.strip_prefix(before)?.strip_suffix(after)?.trim().parse().ok()
}

fn undeclared(id: &str) -> String {
    format!("the ABI declares no type {}", excerpt(id))
}

fn too_deep() -> String {
    format!("its type is recursive, or nested more than {MAX_DEPTH} deep")
}
