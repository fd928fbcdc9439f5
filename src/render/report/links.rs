//! The lists of links: saved profiles, downloads and routes.

use maud::{Markup, html};

use super::page::{Link, Page, SavedProfile};

pub(super) fn saved_section(saved: &[SavedProfile]) -> Markup {
    html! {
        @if !saved.is_empty() {
            section id="saved" {
                h2 { "Saved near the limit" }
                ul class="saved" {
                    @for profile in saved {
                        li {
                            time { (profile.time) }
                            span { (profile.percent) "% of the limit" }
                            span {
                                @if profile.is_from_this_process {
                                    "this process"
                                } @else {
                                    b { "an earlier process" }
                                }
                            }
                            (anchor(&profile.graph))
                            (anchor(&profile.file))
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn section(page: &Page<'_>) -> Markup {
    html! {
        section id="links" {
            (list("Downloads", &page.downloads))
            @if let Some(live) = &page.live {
                (list("Routes", &live.routes))
            }
        }
    }
}

fn list(heading: &str, links: &[Link]) -> Markup {
    html! {
        h2 { (heading) }
        ul class="links" {
            @for link in links {
                li { (anchor(link)) }
            }
        }
    }
}

fn anchor(link: &Link) -> Markup {
    html! { a href=(link.url) download=[&link.file_name] { (link.text) } }
}
