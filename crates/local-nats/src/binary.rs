use std::env;
use std::path::{Path, PathBuf};

use derive_more::Display;
use semver::Version;

use crate::cache::Slot;
use crate::error::without_credentials;
use crate::version::{self, ANY, MINIMUM};
use crate::{Error, debian, release};

const PROGRAM: &str = "nats-server";

/// Debian's stable suites are too old for the pipeline.
const DEBIAN_SUITES: [&str; 2] = ["sid", "testing"];

/// A nats-server program that is known to run on this machine.
#[derive(Clone, Debug)]
pub struct Binary {
    pub path: PathBuf,
    pub version: Version,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum Source {
    #[display("NATS_SERVER_BIN")]
    Override,
    #[display("the PATH")]
    Path,
    #[display("the cache")]
    Cache,
    #[display("the official release")]
    Release,
    #[display("Debian's package")]
    Debian,
}

impl Binary {
    /// The server that [`Binary::locate`] finds, or else a newly fetched one: the official release,
    /// or Debian's package where that is out of reach. A fetch is announced on standard error, and
    /// processes that ask at the same time share it.
    pub async fn find() -> Result<Self, Error> {
        let mut tried = match Self::locate().await {
            Err(Error::NotInstalled { tried }) => tried,
            settled => return settled,
        };
        let slot = Slot::named(PROGRAM)?;
        let staging = slot.lock().await?;
        if let Ok(binary) = Self::check(&slot.path, Source::Cache, MINIMUM).await {
            return Ok(binary);
        }

        eprintln!("No nats-server {MINIMUM} or later is installed; fetching the official release.");
        let fetched = release::fetch(&release::base_url(), &staging.path).await;
        match Self::install(fetched, &slot, Source::Release, MINIMUM).await {
            Ok(binary) => return Ok(binary),
            Err(reason) => tried.push(format!("official release {}: {reason}", release::PINNED)),
        }
        for suite in DEBIAN_SUITES {
            eprintln!("That did not work; fetching the package of Debian {suite} through apt.");
            let fetched = debian::fetch(suite, &staging.path).await;
            match Self::install(fetched, &slot, Source::Debian, MINIMUM).await {
                Ok(binary) => return Ok(binary),
                Err(reason) => tried.push(format!("Debian {suite}: {reason}")),
            }
        }
        Err(Error::Unavailable { tried })
    }

    /// The server named by `NATS_SERVER_BIN`, else the first on the `PATH` that is at least
    /// 2.12.5, else the cached copy. Never fetches.
    pub async fn locate() -> Result<Self, Error> {
        if let Some(named) = env::var_os("NATS_SERVER_BIN").filter(|named| !named.is_empty()) {
            let named = PathBuf::from(named);
            let is_bare_name = named.components().count() == 1;
            let path = on_path(&named).into_iter().find(|_| is_bare_name).unwrap_or(named);
            let checked = Self::check(&path, Source::Override, ANY).await;
            return checked.map_err(|reason| Error::Override { reason });
        }

        let mut tried = vec!["NATS_SERVER_BIN: not set".to_owned()];
        let candidates = on_path(Path::new(PROGRAM));
        if candidates.is_empty() {
            tried.push(format!("PATH: has no {PROGRAM}"));
        }
        for path in candidates {
            match Self::check(&path, Source::Path, MINIMUM).await {
                Ok(binary) => return Ok(binary),
                Err(reason) => tried.push(format!("PATH: {reason}")),
            }
        }
        match Self::check(&Slot::named(PROGRAM)?.path, Source::Cache, MINIMUM).await {
            Ok(binary) => return Ok(binary),
            Err(reason) => tried.push(format!("cache: {reason}")),
        }
        Err(Error::NotInstalled { tried })
    }

    /// The server of one Debian suite, however old, fetched on first use: `bookworm` has 2.9 and
    /// `trixie` 2.10. Works only where apt has a Debian mirror.
    pub async fn debian(suite: &str) -> Result<Self, Error> {
        let unavailable = |reason| Error::Unavailable { tried: vec![format!("Debian {suite}: {reason}")] };
        if suite.is_empty() || !suite.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-') {
            return Err(unavailable("not the name of a suite".to_owned()));
        }
        let slot = Slot::named(&format!("{PROGRAM}-{suite}"))?;
        let staging = slot.lock().await?;
        if let Ok(binary) = Self::check(&slot.path, Source::Cache, ANY).await {
            return Ok(binary);
        }
        eprintln!("Fetching the nats-server package of Debian {suite} through apt.");
        let fetched = debian::fetch(suite, &staging.path).await;
        Self::install(fetched, &slot, Source::Debian, ANY).await.map_err(unavailable)
    }

    async fn check(path: &Path, source: Source, minimum: Version) -> Result<Self, String> {
        let blame = |reason: String| format!("{} {reason}", path.display());
        let path = std::path::absolute(path).ok().filter(|path| path.exists());
        let path = path.ok_or_else(|| blame("does not exist".to_owned()))?;
        let version = version::of(&path).await.map_err(blame)?;
        if version < minimum {
            return Err(blame(format!("is version {version}, older than {minimum}")));
        }
        Ok(Self { path, version, source })
    }

    /// Only a program that has been seen to run enters the cache.
    async fn install(
        fetched: Result<PathBuf, String>,
        slot: &Slot,
        source: Source,
        minimum: Version,
    ) -> Result<Self, String> {
        let fetched = fetched.map_err(|reason| without_credentials(&reason))?;
        let staged = Self::check(&fetched, source, minimum).await?;
        slot.fill(&staged.path).map_err(|error| error.to_string())?;
        eprintln!("Installed nats-server {} at {}", staged.version, slot.path.display());
        Ok(Self { path: slot.path.clone(), ..staged })
    }
}

/// A relative folder on the `PATH` is passed over, since it would run whatever the current one holds.
fn on_path(program: &Path) -> Vec<PathBuf> {
    which::which_all_global(program).into_iter().flatten().filter(|path| path.is_absolute()).collect()
}
