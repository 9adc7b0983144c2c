//! The rows that one decision has in hand. To change a ticket, [take](Books::take) it and [put](Books::put) it back.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem;

use uuid::Uuid;

use crate::{Action, Decision, Digest, Effect, Queue, Rules, Stage, Tables, Tenant, Ticket, Time};

/// A queue's rules, unless they are not known just now.
pub type RulesOf<'a> = &'a (dyn Fn(&str) -> Option<Rules> + Sync);

pub struct Books<'a, T> {
    pub tables: T,
    pub now: Time,
    pub decision: Decision,
    rules_of: RulesOf<'a>,
    /// Nothing stands for a ticket that has been taken.
    tickets: HashMap<Uuid, Option<Ticket>>,
    unwritten: BTreeSet<Uuid>,
    tenants: BTreeMap<Digest, Open<Tenant>>,
    queues: BTreeMap<String, Open<Queue>>,
}

struct Open<Row> {
    row: Row,
    stored: Option<Row>,
}

impl<'a, T: Tables> Books<'a, T> {
    pub fn new(tables: T, rules_of: RulesOf<'a>, now: Time) -> Self {
        Self {
            tables,
            now,
            decision: Decision::default(),
            rules_of,
            tickets: HashMap::new(),
            unwritten: BTreeSet::new(),
            tenants: BTreeMap::new(),
            queues: BTreeMap::new(),
        }
    }

    pub async fn open_queue(&mut self, name: &str) -> Result<(), T::Error> {
        if self.queues.contains_key(name) {
            return Ok(());
        }
        let stored = self.tables.queue(name).await?;
        let mut row = stored.clone().unwrap_or_else(|| Queue::new(name.to_owned()));
        if let Some(rules) = (self.rules_of)(name).map(|rules| rules.after(&row.rules))
            && mem::replace(&mut row.rules, rules).limit_tenants_unlike(&row.rules)
            && row.counts.ready > 0
        {
            self.tables.alarm_hindered(name, self.now).await?;
            self.set_alarm(Some(self.now));
        }
        self.queues.insert(name.to_owned(), Open { row, stored });
        Ok(())
    }

    /// Opens tenants, each given by its id, its queue and its name. One that is not stored is made.
    pub async fn open_tenants(&mut self, wanted: &[(Digest, &str, &str)]) -> Result<(), T::Error> {
        let missing = wanted.iter().filter(|(id, ..)| !self.tenants.contains_key(id));
        let missing = BTreeMap::from_iter(missing.map(|&(id, queue, name)| (id, (queue, name))));
        for (queue, _) in missing.values() {
            self.open_queue(queue).await?;
        }
        let stored = self.tables.tenants(&Vec::from_iter(missing.keys().copied())).await?;
        self.add_tenants(stored).await?;
        for (id, (queue, name)) in missing {
            let new = || Tenant {
                id,
                queue: queue.into(),
                name: name.into(),
                since: self.now,
                ..Tenant::default()
            };
            self.tenants.entry(id).or_insert_with(|| Open { row: new(), stored: None });
        }
        Ok(())
    }

    /// Takes in tenants that have been read, but for those that are open already.
    pub async fn add_tenants(&mut self, read: Vec<Tenant>) -> Result<(), T::Error> {
        for tenant in read {
            self.open_queue(&tenant.queue).await?;
            self.tenants
                .entry(tenant.id)
                .or_insert_with(|| Open { row: tenant.clone(), stored: Some(tenant) });
        }
        Ok(())
    }

    /// The same for tickets. Gives their ids, in the order of their places.
    pub async fn add_tickets(&mut self, mut read: Vec<Ticket>) -> Result<Vec<Uuid>, T::Error> {
        read.sort_unstable_by_key(|ticket| (ticket.place, ticket.id));
        self.open_tenants(&Vec::from_iter(read.iter().map(|it| (it.tenant, &*it.queue, "")))).await?;
        let ids = Vec::from_iter(read.iter().map(|ticket| ticket.id));
        read.into_iter().for_each(|ticket| _ = self.tickets.entry(ticket.id).or_insert(Some(ticket)));
        Ok(ids)
    }

    pub fn ticket(&self, id: Uuid) -> Option<&Ticket> {
        self.tickets.get(&id)?.as_ref()
    }

    /// Unless it is put back, it is deleted.
    pub fn take(&mut self, id: Uuid) -> Option<Ticket> {
        let ticket = self.tickets.get_mut(&id)?.take()?;
        self.count(&ticket, -1);
        Some(ticket)
    }

    pub fn put(&mut self, ticket: Ticket, stage: Stage) {
        let ticket = Ticket { stage, ..ticket };
        self.count(&ticket, 1);
        self.set_alarm(ticket.alarm());
        self.tickets.insert(ticket.id, Some(ticket));
    }

    pub fn release(&mut self, ticket: Ticket) {
        let now = self.now;
        let (tenant, queue) = self.tenant(ticket.tenant);
        tenant.note_release(&queue.rules, now);
        self.cause(&ticket, Action::Release);
        self.put(Ticket { burst: None, due: now, ..ticket }, Stage::Sent);
    }

    pub fn cause(&mut self, ticket: &Ticket, action: Action) {
        self.decision.effects.push(Effect { id: ticket.id, place: ticket.place, action });
    }

    pub fn set_alarm(&mut self, at: Option<Time>) {
        self.decision.alarm = self.decision.alarm.into_iter().chain(at).min();
    }

    /// A tenant that is open, and its queue.
    pub fn tenant(&mut self, id: Digest) -> (&mut Tenant, &mut Queue) {
        let tenant = &mut self.tenants.get_mut(&id).expect("a tenant is opened with its tickets").row;
        let queue = self.queues.get_mut(&tenant.queue).expect("a queue is opened with its tenants");
        (tenant, &mut queue.row)
    }

    /// Each as it now stands, and whether the tables have a rank for it.
    pub fn tenants_of(&self, queue: &str) -> impl Iterator<Item = (&Tenant, bool)> {
        let open = self.tenants.values().filter(move |open| open.row.queue == queue);
        open.map(|open| (&open.row, open.stored.as_ref().is_some_and(|stored| stored.rank.is_some())))
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.queues.values().map(|open| &open.row)
    }

    /// Needed before any lookup that goes by the tickets' stages or places.
    pub async fn write_tickets(&mut self) -> Result<(), T::Error> {
        let (mut changed, mut gone) = (Vec::new(), Vec::new());
        for id in mem::take(&mut self.unwritten) {
            match &self.tickets[&id] {
                Some(ticket) => changed.push(ticket),
                None => gone.push(id),
            }
        }
        self.tables.write_tickets(&changed, &gone).await
    }

    pub async fn close(mut self) -> Result<Decision, T::Error> {
        self.write_tickets().await?;
        let (mut tenants, mut changed, mut gone) = (mem::take(&mut self.tenants), Vec::new(), Vec::new());
        for Open { row, stored } in tenants.values_mut() {
            row.assess(&self.queues[&row.queue].row.rules, self.now);
            self.set_alarm(row.alarm);
            if row.is_needless() {
                gone.extend(stored.as_ref().map(|stored| stored.id));
            } else if stored.as_ref() != Some(row) {
                changed.push(&*row);
            }
        }
        self.tables.write_tenants(&changed, &gone).await?;
        for Open { row, stored } in self.queues.values() {
            self.decision.has_backlog |= row.rules.is_fair && row.counts.ready > 0;
            if stored.as_ref() != Some(row) {
                self.tables.write_queue(row).await?;
            }
        }
        // A later effect on a job outdates an earlier one.
        let (effects, mut seen) = (&mut self.decision.effects, HashSet::new());
        effects.reverse();
        effects.retain(|effect| seen.insert(effect.id));
        effects.reverse();
        Ok(self.decision)
    }

    fn count(&mut self, ticket: &Ticket, tickets: i64) {
        self.unwritten.insert(ticket.id);
        let (tenant, queue) = self.tenant(ticket.tenant);
        tenant.counts.add(ticket.stage, tickets);
        queue.counts.add(ticket.stage, tickets);
    }
}
