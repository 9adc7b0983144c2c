//! A chaos run: seeded faults and accidents on a pipeline under load, then healing, then the checker.
//!
//! The seed fixes the jobs and the random choices of the faults. It cannot fix how processes interleave.

mod command;
mod errands;
mod graphs;
mod load;
mod nemesis;
mod outbox;
mod plan;
mod rescue;
mod signals;
pub mod soak;
mod stage;
mod tenants;

use std::cell::Cell;
use std::fs;

pub use command::main;
pub use plan::{Feature, Plan};
use tokio::sync::SetOnce;

use crate::Rig;
use crate::check::{Report, Violation};

/// Carries out `plan`. After a violation or a panic the logs are kept, and standard error says where.
pub async fn run(plan: Plan) -> Report {
    let (mut rig, processes) = stage::set(&plan, Rig::builder()).await;
    rig.keep_folder(true);
    let (load, healed) = (load::Load::begin(&plan, &rig, &processes).await, SetOnce::new());
    let errands = errands::Errands::new(&load, rig.guest().await, &healed);
    let rescue = rescue::Rescue::new(&load, &rig).await;
    let mut nemesis = nemesis::Nemesis::new(&plan, &mut rig, &load, processes);

    let (is_load_over, is_at_rest) = (Cell::new(false), Cell::new(false));
    let harm = async {
        nemesis.run().await;
        let _ = healed.set(());
        nemesis.supervise_until(&is_at_rest).await
    };
    let work = async {
        tokio::join!(load.submit(), errands.run(&plan), healed.wait());
        errands.finish().await;
        is_load_over.set(true);
    };
    let recover = async {
        rescue.run(&is_load_over).await;
        is_at_rest.set(true);
    };
    let (deaths, (), ()) = tokio::join!(Box::pin(harm), Box::pin(work), Box::pin(recover));

    let mut report = rig.audit().await;
    report.violations.extend(deaths.into_iter().chain(rig.denials_logged()).map(|it| (Violation::Wrong, it)));
    rig.keep_folder(!report.violations.is_empty());
    if !report.violations.is_empty() {
        let all: String =
            report.violations.iter().map(|(kind, detail)| format!("{kind:?}: {detail}\n")).collect();
        fs::write(rig.folder().join("violations.txt"), all).expect("a writable scratch folder");
        eprintln!("seed {}: the violations and the logs are in {}", plan.seed, rig.folder().display());
    }
    report
}
