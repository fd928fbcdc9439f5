//! Split DWARF, where the program keeps only each unit's skeleton and lines. The entries are in a package
//! beside the program, or in the `.dwo` file that the skeleton names.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use gimli::{DwarfPackage, Result, SectionId};

use super::compile_units::{Root, Units};
use super::inlined_calls::InlinedCalls;
use super::sections::{Dwarf, Sections, Unit};
use super::strings::DwarfStrings;
use crate::symbols::file::ElfFile;
use crate::symbols::lookup_budget::LookupBudget;

pub(super) struct SplitFiles {
    package_path: PathBuf,
    package: OnceCell<Option<Sections>>,
    budget: LookupBudget,
}

impl SplitFiles {
    pub(super) fn new(program: &Path, budget: &LookupBudget) -> Self {
        let mut package_path = program.as_os_str().to_owned();
        package_path.push(".dwp");
        Self { package_path: package_path.into(), package: OnceCell::new(), budget: budget.clone() }
    }

    /// Says whether `skeleton` is one, and its other part was found. The calls are named at once, while
    /// that part is open.
    pub(super) fn find_calls<'a>(
        &self,
        skeleton: Unit<'_, 'a>,
        root: &Root<'a>,
        wanted: &[usize],
        calls: &mut InlinedCalls<'_>,
    ) -> bool {
        let Some(id) = skeleton.dwo_id else { return false };
        if let Some(sections) = self.package.get_or_init(|| self.open(&self.package_path))
            && let Ok(package) =
                DwarfPackage::load(|id| Ok::<_, gimli::Error>(sections.reader(id)), sections.empty.reader())
            && let Ok(Some(dwarf)) = package.find_cu(id, skeleton.dwarf)
        {
            return self.read(&dwarf, skeleton, wanted, calls).is_ok();
        }
        let text = |name| skeleton.attr_string(root.attr_value(name)?).ok()?.text().ok();
        let Some(name) = text(gimli::DW_AT_dwo_name).or_else(|| text(gimli::DW_AT_GNU_dwo_name)) else {
            return false;
        };
        let directory = text(gimli::DW_AT_comp_dir).unwrap_or_default();
        let Some(sections) = self.open(&Path::new(&directory).join(name)) else { return false };
        let mut dwarf = sections.dwarf();
        dwarf.make_dwo(skeleton.dwarf);
        self.read(&dwarf, skeleton, wanted, calls).is_ok()
    }

    fn open(&self, path: &Path) -> Option<Sections> {
        Some(Sections::new(&ElfFile::open(path).ok()?, SectionId::dwo_name, &self.budget))
    }

    /// Fails only if `dwarf` lacks the skeleton's unit, as a `.dwo` of a later build does.
    fn read<'a>(
        &self,
        dwarf: &'a Dwarf<'a>,
        skeleton: Unit<'_, '_>,
        wanted: &[usize],
        calls: &mut InlinedCalls<'_>,
    ) -> Result<()> {
        let (mut units, mut offset) = (Units::new(dwarf, &self.budget), 0);
        let mut unit = loop {
            let header = units.header_at(offset)?;
            offset += header.length_including_self();
            let (unit, _) = units.open(header)?;
            if unit.dwo_id == skeleton.dwo_id {
                break unit;
            }
        };
        // What the linker had to fill in stayed in the skeleton.
        (unit.low_pc, unit.addr_base) = (skeleton.low_pc, skeleton.addr_base);
        if unit.header.version() < 5 {
            unit.rnglists_base = skeleton.rnglists_base;
        }
        let first = calls.all.len();
        let _ = calls.find(unit.unit_ref(dwarf), skeleton.header.offset().0, wanted);
        let _ = calls.name_from(first, units, &mut DwarfStrings::new(&self.budget), || {});
        Ok(())
    }
}
