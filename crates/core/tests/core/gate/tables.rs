use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::convert::Infallible;

use jetjobs_gate::{Counts, Digest, Queue, Stage, Tables, Tenant, Ticket, Time};
use uuid::Uuid;

#[derive(Clone, Default)]
pub struct Memory {
    pub tickets: BTreeMap<Uuid, Ticket>,
    pub tenants: BTreeMap<Digest, Tenant>,
    pub queues: BTreeMap<String, Queue>,
    /// How many tickets and tenants have been read or written.
    pub rows_touched: usize,
}

type Rows<T> = Result<Vec<T>, Infallible>;

fn first<'a, T: Clone + 'a, K: Ord>(
    rows: impl Iterator<Item = &'a T>,
    order: impl Fn(&T) -> Option<K>,
    limit: usize,
) -> Vec<T> {
    let mut rows = Vec::from_iter(rows.filter(|row| order(row).is_some()));
    rows.sort_by_key(|row| order(row));
    rows.into_iter().take(limit).cloned().collect()
}

impl Memory {
    pub fn check_counts(&self) {
        let count = |is_meant: &dyn Fn(&Ticket) -> bool| {
            let mut counts = Counts::default();
            self.tickets.values().filter(|it| is_meant(it)).for_each(|ticket| counts.add(ticket.stage, 1));
            counts
        };
        self.tenants
            .values()
            .for_each(|tenant| assert_eq!(tenant.counts, count(&|it| it.tenant == tenant.id)));
        self.queues.values().for_each(|queue| assert_eq!(queue.counts, count(&|it| it.queue == queue.name)));
    }

    fn read<T>(&mut self, rows: Vec<T>) -> Rows<T> {
        self.rows_touched += rows.len();
        Ok(rows)
    }

    fn tickets_by<K: Ord>(&self, order: impl Fn(&Ticket) -> Option<K>, limit: usize) -> Vec<Ticket> {
        first(self.tickets.values(), order, limit)
    }
}

impl Tables for &mut Memory {
    type Error = Infallible;

    async fn tickets(&mut self, ids: &[Uuid]) -> Rows<Ticket> {
        self.read(ids.iter().filter_map(|id| self.tickets.get(id).cloned()).collect())
    }

    async fn of_bursts(&mut self, keys: &[Digest]) -> Rows<Ticket> {
        let of =
            |key: &Digest| self.tickets_by(|it| it.burst.filter(|burst| burst.key == *key).and(Some(())), 2);
        let found = Vec::from_iter(keys.iter().map(of));
        assert!(found.iter().all(|burst| burst.len() < 2), "a burst has two latest jobs");
        self.read(found.concat())
    }

    async fn first_of_lines(&mut self, lines: &[Digest]) -> Rows<Ticket> {
        let of = |line: &Digest| self.tickets_by(|it| (it.line == Some(*line)).then_some(it.place), 1);
        self.read(lines.iter().flat_map(of).collect())
    }

    async fn best_ready(&mut self, tenants: &[Digest], each: usize) -> Rows<Ticket> {
        let of = |tenant: &Digest| {
            let is_meant = |it: &Ticket| it.tenant == *tenant && it.stage == Stage::Ready;
            self.tickets_by(|it| is_meant(it).then_some((Reverse(it.priority), it.place)), each)
        };
        self.read(tenants.iter().flat_map(of).collect())
    }

    async fn oldest_ready(&mut self, queue: &str, limit: usize) -> Rows<Ticket> {
        self.read(
            self.tickets_by(|it| (it.queue == queue && it.stage == Stage::Ready).then_some(it.place), limit),
        )
    }

    async fn blocking(&mut self, queue: &str, limit: usize) -> Rows<Ticket> {
        self.read(
            self.tickets_by(|it| (it.queue == queue && it.stage == Stage::Blocking).then_some(()), limit),
        )
    }

    async fn due_tickets(&mut self, now: Time, limit: usize) -> Rows<Ticket> {
        self.read(self.tickets_by(|it| it.alarm().filter(|at| *at <= now), limit))
    }

    async fn write_tickets(&mut self, changed: &[&Ticket], gone: &[Uuid]) -> Result<(), Infallible> {
        self.rows_touched += changed.len() + gone.len();
        self.tickets.extend(changed.iter().map(|&ticket| (ticket.id, ticket.clone())));
        gone.iter().for_each(|id| _ = self.tickets.remove(id));
        Ok(())
    }

    async fn tenants(&mut self, ids: &[Digest]) -> Rows<Tenant> {
        self.read(ids.iter().filter_map(|id| self.tenants.get(id).cloned()).collect())
    }

    async fn best_tenants(&mut self, queue: &str, limit: usize) -> Rows<Tenant> {
        self.read(first(
            self.tenants.values(),
            |it| Some((it.rank.filter(|_| it.queue == queue)?, it.since)),
            limit,
        ))
    }

    async fn due_tenants(&mut self, now: Time, limit: usize) -> Rows<Tenant> {
        self.read(first(self.tenants.values(), |it| it.alarm.filter(|at| *at <= now), limit))
    }

    async fn alarm_hindered(&mut self, queue: &str, at: Time) -> Result<(), Infallible> {
        let hindered = self.tenants.values_mut().filter(|it| it.queue == queue && it.rank.is_none());
        hindered.filter(|tenant| tenant.counts.ready > 0).for_each(|tenant| tenant.alarm = Some(at));
        Ok(())
    }

    async fn write_tenants(&mut self, changed: &[&Tenant], gone: &[Digest]) -> Result<(), Infallible> {
        self.rows_touched += changed.len() + gone.len();
        self.tenants.extend(changed.iter().map(|&tenant| (tenant.id, tenant.clone())));
        gone.iter().for_each(|id| _ = self.tenants.remove(id));
        Ok(())
    }

    async fn queue(&mut self, name: &str) -> Result<Option<Queue>, Infallible> {
        Ok(self.queues.get(name).cloned())
    }

    async fn write_queue(&mut self, queue: &Queue) -> Result<(), Infallible> {
        self.queues.insert(queue.name.clone(), queue.clone());
        Ok(())
    }
}
