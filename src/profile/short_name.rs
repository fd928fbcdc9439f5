//! A name that fits a headline or a column. [`Pattern`](super::Pattern) matches it to the whole name.

use std::borrow::Cow;

use super::name_parts::{closing_bracket, find_outside_brackets, without_parameters};

/// In characters.
const MAX_LENGTH: usize = 52;
/// Brackets that are nested deeper are dropped, which bounds the recursion.
const MAX_DEPTH: usize = 8;

/// The name itself if it fits. Otherwise it loses its generic arguments, traits and parameters, and then its modules.
pub(crate) fn short_name(function: &str) -> Cow<'_, str> {
    let length = |text: &str| text.chars().count();
    if length(function) <= MAX_LENGTH {
        return Cow::Borrowed(function);
    }
    let plain = without_parameters(&without_brackets(function, MAX_DEPTH));
    let mut parts: Vec<&str> = plain.split("::").map(str::trim).collect();
    // What a derive macro adds inside the method that it writes.
    if let Some(helper) =
        parts.iter().skip(2).position(|part| matches!(*part, "__Visitor" | "__FieldVisitor" | "__Field"))
    {
        parts.truncate(helper + 2);
    }
    parts.dedup_by(|a, b| a == b && a.starts_with('{'));
    let whole = parts.join("::");
    if length(&whole) <= MAX_LENGTH && !whole.is_empty() {
        return Cow::Owned(whole);
    }
    let named = parts.iter().rposition(|part| !part.starts_with('{')).unwrap_or(0);
    let with_crate = (2..=named).map(|first| format!("{}::…::{}", parts[0], parts[first..].join("::")));
    let without_crate = (1..=named).map(|first| format!("…::{}", parts[first..].join("::")));
    let tail = || {
        let text = if whole.is_empty() { function } else { &whole };
        std::iter::once('…').chain(text.chars().skip(length(text) + 1 - MAX_LENGTH)).collect()
    };
    let mut shorter = with_crate.take(64).chain(without_crate.take(64));
    Cow::Owned(shorter.find(|name| length(name) <= MAX_LENGTH).unwrap_or_else(tail))
}

/// `<Type<T> as Trait>::method` and `module::<impl Trait for Type>::method` both become `Type::method`.
fn without_brackets(name: &str, depth: usize) -> String {
    let (mut plain, mut rest) = (String::new(), name);
    while let Some((before, after)) = rest.split_once('<') {
        plain.push_str(before);
        let Some(end) = closing_bracket(after).filter(|_| !plain.trim_end_matches('<').ends_with("operator"))
        else {
            plain.push('<');
            rest = after;
            if plain.len() > 4_096 {
                break;
            }
            continue;
        };
        let (inner, is_impl) = (&after[..end], after.starts_with("impl "));
        if (plain.is_empty() || is_impl) && depth > 0 {
            plain = without_brackets(subject_of(inner), depth - 1);
        } else if plain.ends_with("::") {
            plain.truncate(plain.len() - 2);
        }
        rest = &after[end + 1..];
    }
    plain + rest
}

/// The type, unless that is only a parameter, such as `F`, and the trait says more.
fn subject_of(inner: &str) -> &str {
    let around =
        |text: &'_ str, word: &str| find_outside_brackets(text, word).map(|at| (at, at + word.len()));
    let (subject, implemented) = match inner.strip_prefix("impl ") {
        Some(inner) => {
            around(inner, " for ").map_or((inner, None), |(at, end)| (&inner[end..], Some(&inner[..at])))
        }
        None => around(inner, " as ").map_or((inner, None), |(at, end)| (&inner[..at], Some(&inner[end..]))),
    };
    implemented
        .filter(|_| !subject.contains("::"))
        .unwrap_or(subject.trim_start_matches('&').trim_start_matches("mut "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_keep_what_tells_them_apart() {
        for (long, short) in [
            ("<shop::Cart as core::clone::Clone>::clone", "<shop::Cart as core::clone::Clone>::clone"),
            (
                "<shop::model::_::<impl serde_core::de::Deserialize for shop::model::Payload>::deserialize::\
                 __Visitor as serde_core::de::Visitor>::visit_map",
                "shop::model::Payload::deserialize",
            ),
            (
                "<<shop::model::Payload as serde::de::Deserialize>::deserialize::__Visitor as serde::de::Visitor>\
                 ::visit_map::<serde_json::de::MapAccess<serde_json::read::SliceRead>>",
                "shop::model::Payload::deserialize",
            ),
            (
                "<F as axum::handler::Handler<(M,T1,T2),S>>::call::{{closure}}::{{closure}}",
                "axum::handler::Handler::call::{{closure}}",
            ),
            (
                "shop::Table<std::map<int, std::vector<int, std::allocator<int> > > >::operator<<",
                "shop::Table::operator<<",
            ),
            (
                "shop::billing::invoices::recurring::scheduler::InvoiceQueue::enqueue::{{closure}}",
                "shop::…::InvoiceQueue::enqueue::{{closure}}",
            ),
            (
                "shop::Server::go(std::string const&, int)::{lambda(std::vector<int> const&, Response&)#1}",
                "shop::Server::go::{lambda#1}",
            ),
            (
                "(anonymous namespace)::Grid<std::pair<long, long> >::operator()",
                "(anonymous namespace)::Grid::operator()",
            ),
            (
                "warehouse::StockLevelAggregator<long long>::operator<< <int>",
                "warehouse::StockLevelAggregator::operator<<",
            ),
            (
                "acme::SessionRegistryWithExpiry::remember_for_later_reconciliation",
                "acme::…::remember_for_later_reconciliation",
            ),
        ] {
            assert_eq!(short_name(long), short);
        }
    }

    #[test]
    fn any_text_comes_out_short_and_not_empty() {
        let mut random = fastrand::Rng::with_seed(4);
        let pieces = [
            "<",
            ">",
            "::",
            " as ",
            "<impl ",
            " for ",
            "{",
            "é",
            "operator",
            "->",
            "__Visitor",
            "name",
            "(",
            ")",
            " ",
        ];
        for _ in 0..5_000 {
            let name: String =
                (0..random.usize(1..80)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!((1..=MAX_LENGTH).contains(&short_name(&name).chars().count()), "{name}");
        }
    }
}
