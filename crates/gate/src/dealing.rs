//! Choosing which of a queue's ready jobs to release.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use crate::books::Books;
use crate::tenant::SLOT;
use crate::{Digest, Queue, Stage, Tables, Tenant, Time};

/// One decision deals with so many rows of each sort. It asks to be woken at once for the rest.
pub const SLICE: usize = 2048;

pub async fn deal<T: Tables>(books: &mut Books<'_, T>, queue: &Queue) -> Result<(), T::Error> {
    let room = queue.room(books.now).min(queue.counts.ready) as usize;
    if room == 0 {
        return Ok(());
    }
    books.set_alarm((room > SLICE).then_some(books.now));
    books.write_tickets().await?;
    if queue.rules.is_fair {
        return deal_fairly(books, queue, room.min(SLICE)).await;
    }
    let oldest = books.tables.oldest_ready(&queue.name, room.min(SLICE)).await?;
    for id in books.add_tickets(oldest).await? {
        books.take(id).into_iter().for_each(|ticket| books.release(ticket));
    }
    Ok(())
}

async fn deal_fairly<T: Tables>(
    books: &mut Books<'_, T>,
    queue: &Queue,
    room: usize,
) -> Result<(), T::Error> {
    // The ranks that the tables have for open tenants are out of date, and may be among the best.
    let limit = room + books.tenants_of(&queue.name).filter(|(_, is_ranked)| *is_ranked).count();
    let best = books.tables.best_tenants(&queue.name, limit).await?;
    let may_be_more = best.len() == limit;
    books.add_tenants(best).await?;

    let turns = take_turns(books.tenants_of(&queue.name).map(|(tenant, _)| tenant), queue, room, books.now);
    books.set_alarm((may_be_more && turns.len() < room).then_some(books.now));
    let mut shares = BTreeMap::<Digest, usize>::new();
    turns.iter().for_each(|tenant| *shares.entry(*tenant).or_default() += 1);
    let mut by_share = BTreeMap::<usize, Vec<Digest>>::new();
    shares.into_iter().for_each(|(tenant, share)| by_share.entry(share).or_default().push(tenant));

    let mut hands = HashMap::<Digest, BinaryHeap<_>>::new();
    for (share, tenants) in by_share {
        let tickets = books.tables.best_ready(&tenants, share).await?;
        for it in &tickets {
            hands.entry(it.tenant).or_default().push((it.priority, Reverse(it.place), it.id));
        }
        books.add_tickets(tickets).await?;
    }
    for (.., id) in turns.iter().filter_map(|tenant| hands.get_mut(tenant)?.pop()) {
        books.take(id).into_iter().for_each(|ticket| books.release(ticket));
    }
    Ok(())
}

/// Whose each of the next releases is: always the tenant's that uses the fewest slots for its weight.
///
/// What room is left once each has its share goes to short jobs first. They soon give a slot back, where long ones
/// that were released in a brisk moment would keep more than their share.
fn take_turns<'a>(
    tenants: impl Iterator<Item = &'a Tenant>,
    queue: &Queue,
    room: usize,
    now: Time,
) -> Vec<Digest> {
    let mut tenants = Vec::from_iter(tenants.filter(|tenant| tenant.counts.ready > 0).cloned());
    tenants.iter_mut().for_each(|tenant| tenant.assess(&queue.rules, now));
    let mut turns = Vec::with_capacity(room);
    for is_surplus in [false, true] {
        let claim = |tenant: &Tenant, index: usize| {
            let cost = if is_surplus { tenant.usual_run() } else { 1 };
            Some(Reverse((tenant.rank?.saturating_mul(cost), tenant.since, index)))
        };
        let mut claims = BinaryHeap::from_iter(tenants.iter().zip(0..).filter_map(|(it, at)| claim(it, at)));
        let mut weights: i64 = claims.iter().map(|claim| i64::from(tenants[claim.0.2].weight())).sum();
        while turns.len() < room
            && let Some(Reverse((rank, _, index))) = claims.pop()
            && (is_surplus || rank.saturating_mul(weights) < queue.slots() * SLOT)
        {
            let tenant = &mut tenants[index];
            tenant.counts.add(Stage::Ready, -1);
            tenant.counts.add(Stage::Sent, 1);
            tenant.note_release(&queue.rules, now);
            tenant.assess(&queue.rules, now);
            turns.push(tenant.id);
            match claim(tenant, index) {
                Some(claim) => claims.push(claim),
                None => weights -= i64::from(tenant.weight()),
            }
        }
    }
    turns
}
