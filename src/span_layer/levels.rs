//! Keeps the layer from changing what the application logs, or what its disabled logging costs.
//!
//! To tracing-subscriber, a layer without a filter wants everything, so beside layers with filters of their
//! own it turns every `trace!` on. It knows two kinds of layer that want less, and finds them by asking for
//! private marker types. This layer answers as each of them would:
//!
//! - As one with its own filter, so that the others' interest in a callsite passes through it.
//! - As `None`, so that the others' level does. But `None` alone turns everything off, and so this is done
//!   only where the layer is known to have company.
//!
//! `SpanLayer` has no fields, so a layer's place is learned from the order of those questions. In any doubt, the
//! answer is the one that may enable too much, never too little.

use std::any::TypeId;
use std::cell::Cell;
use std::sync::{LazyLock, Mutex};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::Identity;
use tracing_subscriber::{Layer, Registry};

use crate::sync::lock;

type WithFilter = Filtered<Identity, LevelFilter, Registry>;

static WITH_FILTER: LazyLock<WithFilter> = LazyLock::new(|| Identity::new().with_filter(LevelFilter::OFF));
static ABSENT: Option<Identity> = None;
/// The layers that answer as `None`.
static IN_COMPANY: Mutex<Vec<Place>> = Mutex::new(Vec::new());

thread_local! {
    static BUILDING: Cell<Building> = const { Cell::new(Building::NOTHING) };
    /// From when a layer is put on others until it is first asked about its filter.
    static IS_JUST_ADDED: Cell<bool> = const { Cell::new(false) };
}

/// The methods of `Layer<$below>` by which a layer answers for its place.
macro_rules! enable_nothing {
    ($below:ty) => {
        fn on_layer(&mut self, _subscriber: &mut $below) {
            super::levels::Place::of::<$below>(self).note_added();
        }

        fn on_register_dispatch(&self, dispatch: &tracing::Dispatch) {
            use tracing_subscriber::layer::Layered;
            let is_unwrapped =
                dispatch.is::<Layered<Self, $below>>() || dispatch.is::<Layered<Option<Self>, $below>>();
            super::levels::Place::of::<$below>(self).note_in_use(is_unwrapped);
        }

        fn max_level_hint(&self) -> Option<tracing::level_filters::LevelFilter> {
            super::levels::Place::of::<$below>(self).level()
        }

        // SAFETY: a pointer is given only for the layer's own type, or for a static marker of the type asked for.
        unsafe fn downcast_raw(&self, id: std::any::TypeId) -> Option<*const ()> {
            let itself = (id == std::any::TypeId::of::<Self>()).then_some(std::ptr::from_ref(self).cast());
            itself.or_else(|| super::levels::Place::of::<$below>(self).marker(id))
        }
    };
}
pub(super) use enable_nothing;

/// Where a layer is. Once its subscriber is in use, it moves no more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    address: usize,
    below: TypeId,
}

/// The subscriber that this thread is building, with the layer straight on the registry.
#[derive(Clone, Copy)]
struct Building {
    /// With more than one, the questions cannot be told apart.
    subscribers: usize,
    /// There is one as the layer is added, and one for each layer on top.
    questions: usize,
    first_address: usize,
    /// A layer that has not may be in a `Vec`, which asks twice.
    has_moved: bool,
}

impl Building {
    const NOTHING: Self = Self { subscribers: 0, questions: 0, first_address: 0, has_moved: false };
}

impl Place {
    pub(super) fn of<Below: 'static>(layer: &impl Sized) -> Self {
        Self { address: std::ptr::from_ref(layer).addr(), below: TypeId::of::<Below>() }
    }

    pub(super) fn note_added(self) {
        if self.is_on_registry() {
            BUILDING.set(Building { subscribers: BUILDING.get().subscribers + 1, ..Building::NOTHING });
        } else {
            IS_JUST_ADDED.set(true);
        }
    }

    /// A layer that is not `unwrapped` is inside another, which might take its level for the whole.
    pub(super) fn note_in_use(self, unwrapped: bool) {
        let has_company = !self.is_on_registry()
            || matches!(BUILDING.replace(Building::NOTHING), Building { subscribers: 1, questions: 2.., .. });
        let mut in_company = lock(&IN_COMPANY);
        in_company.retain(|&place| place != self);
        in_company.extend((unwrapped && has_company).then_some(self));
    }

    pub(super) fn level(self) -> Option<LevelFilter> {
        Layer::<Registry>::max_level_hint(&ABSENT).filter(|_| self.has_company())
    }

    /// The marker with this `id`, if the layer is to have it.
    pub(super) fn marker(self, id: TypeId) -> Option<*const ()> {
        let stand_ins = [
            TypeId::of::<WithFilter>(),
            TypeId::of::<Identity>(),
            TypeId::of::<LevelFilter>(),
            TypeId::of::<Option<Identity>>(),
        ];
        if stand_ins.contains(&id) {
            return None;
        }
        // SAFETY: these only look for a part with that type, and both layers are static.
        let (filter, absence) =
            unsafe { (WITH_FILTER.downcast_raw(id), Layer::<Registry>::downcast_raw(&ABSENT, id)) };
        filter.filter(|_| self.claims_a_filter()).or(absence.filter(|_| self.has_company()))
    }

    /// Layers further up must not hear of the filter, or they would doubt what a global one has disabled.
    /// But the first layer on a registry is told that there are filters below it, so the next one must.
    fn claims_a_filter(self) -> bool {
        if !self.is_on_registry() {
            return IS_JUST_ADDED.replace(false);
        }
        let mut building = BUILDING.get();
        building.questions += 1;
        match building.questions {
            1 => building.first_address = self.address,
            2 => building.has_moved = building.first_address != self.address,
            _ => {}
        }
        BUILDING.set(building);
        !matches!(building, Building { subscribers: 1, questions: 3.., has_moved: true, .. })
    }

    fn is_on_registry(self) -> bool {
        self.below == TypeId::of::<Registry>()
    }

    fn has_company(self) -> bool {
        lock(&IN_COMPANY).contains(&self)
    }
}
