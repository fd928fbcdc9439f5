use super::*;

fn stack(seed: u64, depth: u64) -> Vec<u64> {
    (1..=depth).map(|frame| 0x1000 + seed * frame).collect()
}

fn allocate(sites: &mut Sites, mut stack: Vec<u64>, bytes: u64) -> SiteId {
    crate::unwind::modules::prepare(false);
    let site = sites.find_and_hold(&mut Caller::here(&mut stack), true);
    sites.totals_mut(site).ever[1] += bytes;
    site
}

#[test]
fn idle_sites_give_way_while_held_and_large_ones_stay_and_the_total_is_kept() {
    for (count, depth) in [(40_000, 3), (12_000, 120)] {
        let mut sites = Sites::new();
        let [held, large] =
            [(1, 1), (2, 1000)].map(|(seed, bytes)| allocate(&mut sites, stack(seed, depth), bytes));
        sites.release(large);
        for seed in 3..count {
            let site = allocate(&mut sites, stack(seed, depth), 1);
            sites.release(site);
        }
        let late = allocate(&mut sites, stack(count, depth), 1);
        assert!(sites.evicted.ever[1] > 0 && sites.overflow.ever[1] == 0);
        assert!(sites.idle_count <= MAX_IDLE_SITES && sites.idle_bytes <= MAX_IDLE_BYTES + 2000);
        let all = (0..sites.places()).filter_map(|place| sites.at(place));
        assert_eq!(all.map(|(_, totals)| totals.ever[1]).sum::<u64>(), count + 999);
        for (site, seed) in [(held, 1), (large, 2), (late, count)] {
            let mut origin = Origin::default();
            sites.read(site, &mut origin);
            assert_eq!(Vec::from_iter(origin.stack()), stack(seed, depth));
        }
    }
}

#[test]
fn near_the_limit_idle_sites_give_way_sooner() {
    let mut sites = Sites::new();
    sites.limit_growth(1 << 20);
    for seed in 0..10_000 {
        let site = allocate(&mut sites, stack(seed, 30), 1);
        sites.release(site);
    }
    assert_eq!((sites.bytes >> 16, sites.overflow.ever[1]), (16, 0));
}

#[test]
fn a_table_full_of_held_sites_overflows_until_one_is_released() {
    let mut sites = Sites::new();
    let held: Vec<SiteId> =
        (0..MAX_SITES as u64).map(|seed| allocate(&mut sites, stack(seed, 1), 1)).collect();
    assert_eq!(held.iter().position(|&site| site == SiteId::OVERFLOW), Some(MAX_SITES - 1));
    sites.release(held[7]);
    assert_eq!(allocate(&mut sites, stack(1, 2), 1), held[7]);
}

/// Allocates at a new site, and gives what frees the block.
fn hold_bytes(sites: &mut Sites, seed: u64, bytes: u64) -> impl FnOnce(&mut Sites) + use<> {
    let site = allocate(sites, stack(seed, 30), bytes);
    sites.change_live(site, [1, bytes]);
    move |sites| {
        sites.change_live(site, [1, bytes].map(u64::wrapping_neg));
        sites.release(site);
    }
}

fn shares_of_the_peak(sites: &mut Sites) -> Vec<(SiteId, u64)> {
    sites.peaks.pin();
    let shares = (0..sites.places()).filter_map(|place| sites.pinned_share_at(place));
    shares.map(|(site, [_, bytes])| (site, bytes)).filter(|(_, bytes)| *bytes > 0).collect()
}

#[test]
fn the_sites_of_the_peak_stay_until_a_higher_one_however_many_others_come_and_go() {
    let mut sites = Sites::new();
    sites.limit_growth(0);
    let spike: Vec<_> = (1..=2_000).map(|seed| hold_bytes(&mut sites, seed, 10)).collect();
    let expected = shares_of_the_peak(&mut sites);
    spike.into_iter().for_each(|free| free(&mut sites));
    // Each of these has allocated more than any site of the peak.
    (3_000..9_000).for_each(|seed| hold_bytes(&mut sites, seed, 500)(&mut sites));
    assert!(expected.len() == 2_000 && sites.evicted.ever[1] > 0);
    assert_eq!(shares_of_the_peak(&mut sites), expected);

    hold_bytes(&mut sites, 9_000, 20_001)(&mut sites);
    (10_000..13_000).for_each(|seed| hold_bytes(&mut sites, seed, 500)(&mut sites));
    assert!(matches!(shares_of_the_peak(&mut sites)[..], [(site, 20_001)] if site != SiteId::EVICTED));
    assert!(sites.bytes < MIN_IDLE_BYTES + 2_000, "{}", sites.bytes);
}

#[test]
fn in_a_full_table_the_sites_of_the_peak_give_way_and_its_total_is_kept() {
    let mut sites = Sites::new();
    sites.max_bytes = 30_000;
    let spike: Vec<_> = (1..=200).map(|seed| hold_bytes(&mut sites, seed, 10)).collect();
    spike.into_iter().for_each(|free| free(&mut sites));
    let _held: Vec<_> = (300..320).map(|seed| hold_bytes(&mut sites, seed, 1)).collect();
    let shares = shares_of_the_peak(&mut sites);
    assert!(shares.contains(&(SiteId::EVICTED, 200)) && shares[0].0 == SiteId::OVERFLOW, "{shares:?}");
    assert_eq!(shares.iter().map(|(_, bytes)| bytes).sum::<u64>(), 2_000);
    assert_eq!(sites.overflow.live[1], 0);
}
