//! The variables' names, and the near misses that would otherwise do nothing in silence.

use super::Variables;
use super::table::{ALLOW_REPUBLISHING, fixed, suffixes};
use crate::republisher::ALL_STREAMS;
use crate::streams;
use crate::util::text::excerpt;

/// Close to a name of ours, but common in other programs' settings.
const FOREIGN: [&str; 7] = [
    "SERVER_ADDR",
    "APP_VERSION",
    "PIP_VERSION",
    "ENV_FILES",
    "HTTPS_ADDR",
    "MAX_VERSION",
    "LOGFORMAT",
];

/// No slip of the hand makes a name this long, and comparing it would be slow.
const MAX_NAME_BYTES: usize = 100;

pub(super) fn scopes() -> impl Iterator<Item = String> {
    let streams = streams::ALL.iter().map(|stream| stream.name.to_ascii_uppercase());
    std::iter::once(ALL_STREAMS.to_owned()).chain(streams)
}

fn changeable() -> impl Iterator<Item = String> {
    let scoped = scopes()
        .flat_map(|scope| suffixes().map(move |suffix| format!("{scope}_REPUBLISH_{suffix}")));
    scoped.chain([ALLOW_REPUBLISHING.to_owned()])
}

pub(super) fn needs_restart(name: &str) -> bool {
    fixed().any(|fixed| fixed == name)
}

/// Every variable that fuelcast reads.
pub fn all() -> Vec<String> {
    fixed().chain(changeable()).collect()
}

/// A message for each variable that is probably one of ours, misspelt.
pub(super) fn near_misses(variables: &Variables) -> Vec<String> {
    let known = all();
    let unknown = variables.iter().filter(|(name, _)| {
        name.len() <= MAX_NAME_BYTES && !known.contains(name) && !FOREIGN.contains(&name.as_str())
    });
    let message = |(name, value): (&String, &String)| {
        let meant = meant_by(name, &known, variables)?;
        let may_be_secret =
            ["NATS_", "FUEL_NODE_", "FUELCAST_"].iter().any(|it| meant.starts_with(it));
        let value = if may_be_secret { "…".into() } else { excerpt(value) };
        Some(format!(
            "{}={value} is not a setting, and would do nothing. Did you mean {meant}?",
            excerpt(name)
        ))
    };
    unknown.filter_map(message).collect()
}

fn meant_by(name: &str, known: &[String], variables: &Variables) -> Option<String> {
    let name = name.to_ascii_uppercase().replace(['-', '.'], "_");
    let is_of_service = name.starts_with("FUELCAST_URL") || name.starts_with("FUELCAST_HEADER");
    let name = name.strip_prefix("FUELCAST_").filter(|_| !is_of_service).unwrap_or(&name);
    let comparable = known.iter().filter(|known| known.len().abs_diff(name.len()) <= 2);
    let nearest = comparable.map(|known| (strsim::osa_distance(name, known), known)).min();
    let is_slip = |(distance, nearest): &(usize, &String)| match needs_restart(nearest) {
        // If the right name is set as well, the other is probably another program's.
        true => *distance <= nearest.len() / 7 && !variables.contains_key(*nearest),
        false => *distance <= 2,
    };
    nearest
        .filter(is_slip)
        .map(|(_, nearest)| nearest.clone())
        .or_else(|| republish_variable_like(name))
}

/// Any name with the word REPUBLISH is meant for us. Not so REPUBLISHER: Kubernetes makes variables
/// from the names of services.
fn republish_variable_like(name: &str) -> Option<String> {
    let words: Vec<&str> = name.split('_').collect();
    let at = words.iter().position(|word| ["REPUBLISH", "REPUBLISHING"].contains(word))?;
    let (scope, suffix) = match (&words[..at], &words[at + 1..]) {
        (["ALLOW" | "ENABLE" | "DISABLE"], _) => return Some(ALLOW_REPUBLISHING.into()),
        ([], [scope, suffix @ ..]) if scopes().any(|known| known == *scope) => (*scope, suffix),
        (scope, suffix) => (scope.last().copied().unwrap_or(ALL_STREAMS), suffix),
    };
    let unlikeness =
        |typed: &str, known: &str| ((1.0 - strsim::jaro_winkler(typed, known)) * 1e6) as u32;
    let scope = scopes().min_by_key(|known| {
        (known.chars().next() != scope.chars().next(), unlikeness(scope, known))
    })?;
    let suffix = suffixes().min_by_key(|known| unlikeness(&suffix.join("_"), known))?;
    Some(format!("{scope}_REPUBLISH_{suffix}"))
}
