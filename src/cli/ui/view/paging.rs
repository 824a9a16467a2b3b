//! Search, filters and pages, all of which are in the URL.

use maud::{Markup, html};
use strum::IntoEnumIterator;

use crate::cli::inspect::subject::Subject;
use crate::cli::ui::address::{Address, Query, Show};
use crate::cli::ui::model::Tone;

/// One page of a list. A page past the end is the last, since the list may have shrunk.
pub struct Paged<'a, T> {
    pub items: &'a [T],
    number: usize,
    size: usize,
    total: usize,
}

impl<'a, T> Paged<'a, T> {
    pub fn new(all: &'a [T], size: usize, asked: Option<usize>) -> Self {
        let number = asked.unwrap_or(1).clamp(1, all.len().div_ceil(size).max(1));
        Self { items: all.chunks(size).nth(number - 1).unwrap_or_default(), number, size, total: all.len() }
    }

    pub fn links(&self, address: &Address, noun: &str) -> Markup {
        self.links_by(noun, |number| address.but(|query| query.page = Some(number)))
    }

    pub fn links_by(&self, noun: &str, to: impl Fn(usize) -> Address) -> Markup {
        let first = (self.number - 1) * self.size;
        let last = first + self.items.len();
        html! {
            @if self.total > self.size {
                nav.pages aria-label={ "Pages of " (noun) } {
                    span { (first + 1) "–" (last) " of " (self.total) " " (noun) }
                    @if self.number > 1 { a.button rel="prev" href=(to(self.number - 1)) { "Previous" } }
                    @if last < self.total { a.button rel="next" href=(to(self.number + 1)) { "Next" } }
                }
            }
        }
    }
}

/// The rows that a search has found, for the filter to pick from.
pub struct Found<'a, T> {
    pub rows: Vec<&'a T>,
    pub state: fn(&T) -> (&Subject, Tone),
}

impl<'a, T> Found<'a, T> {
    pub fn shown(&self, show: Option<Show>) -> Vec<&'a T> {
        let is_shown = |row: &&T| {
            let (subject, tone) = (self.state)(row);
            show.is_none_or(|show| match show {
                Show::Failing => tone == Tone::Failed,
                Show::NotReady => !subject.is_ready(),
                Show::Paused => subject.is_paused || tone == Tone::Paused,
                Show::Ready => subject.is_ready(),
            })
        };
        self.rows.iter().copied().filter(is_shown).collect()
    }
}

/// Whether each word of the search is in one of the texts.
pub fn is_found<'a>(search: &str, texts: impl IntoIterator<Item = &'a str> + Clone) -> bool {
    let has = |word: &str| texts.clone().into_iter().any(|text| text.to_lowercase().contains(word));
    search.to_lowercase().split_whitespace().all(has)
}

pub fn search_box(address: &Address, hint: &str) -> Markup {
    let shown = address.query.show.and_then(|show| serde_json::json!(show).as_str().map(str::to_owned));
    html! {
        form.search role="search" action=(address.screen) {
            input #search type="search" name="q" value=(address.query.search) placeholder=(hint) aria-label=(hint);
            @if let Some(shown) = shown { input type="hidden" name="show" value=(shown); }
            button.button { "Search" }
        }
    }
}

pub fn toolbar<T>(address: &Address, hint: &str, found: &Found<T>) -> Markup {
    let to =
        |show| address.screen.clone().with(Query { search: address.query.search.clone(), show, ..Query::default() });
    html! {
        div #toolbar .toolbar {
            (search_box(address, hint))
            nav.filters aria-label="Filter" {
                @for show in [None].into_iter().chain(Show::iter().map(Some)) {
                    a href=(to(show)) aria-current=[(show == address.query.show).then_some("true")] {
                        (show.map_or("All".into(), |it| it.to_string())) " "
                        span.muted { (found.shown(show).len()) }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case(5, None, &[0, 1])]
    #[case(5, Some(0), &[0, 1])]
    #[case(5, Some(3), &[4])]
    #[case(5, Some(usize::MAX), &[4])]
    #[case(0, Some(2), &[])]
    fn a_page_is_always_one_that_exists(#[case] total: usize, #[case] asked: Option<usize>, #[case] items: &[usize]) {
        assert_eq!(Paged::new(&Vec::from_iter(0..total), 2, asked).items, items);
    }
}
