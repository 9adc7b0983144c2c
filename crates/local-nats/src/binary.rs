use std::path::{Path, PathBuf};
use std::{env, fmt};

use crate::cache::Slot;
use crate::error::without_credentials;
use crate::{Error, Version, debian, release};

const PROGRAM: &str = "nats-server";

/// Debian's stable suites are too old for the pipeline.
const DEBIAN_SUITES: [&str; 2] = ["sid", "testing"];

/// A nats-server program that is known to run on this machine.
#[derive(Clone, Debug)]
pub struct Binary {
    path: PathBuf,
    version: Version,
    source: Source,
}

/// Where a [`Binary`] came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// Named by `NATS_SERVER_BIN`.
    Override,
    /// Found on the `PATH`.
    Path,
    /// Fetched earlier.
    Cache,
    /// Fetched just now from the project's official release.
    Release,
    /// Fetched just now from Debian's signed package.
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
        if let Ok(binary) = Self::check(slot.path(), Source::Cache, Version::MINIMUM).await {
            return Ok(binary);
        }

        eprintln!(
            "No nats-server {} or later is installed; fetching the official release.",
            Version::MINIMUM
        );
        let fetched = release::fetch(&release::base_url(), staging.path()).await;
        match Self::install(fetched, &slot, Source::Release, Version::MINIMUM).await {
            Ok(binary) => return Ok(binary),
            Err(reason) => tried.push(format!("official release {}: {reason}", release::PINNED)),
        }
        for suite in DEBIAN_SUITES {
            eprintln!("That did not work; fetching the package of Debian {suite} through apt.");
            let fetched = debian::fetch(suite, staging.path()).await;
            match Self::install(fetched, &slot, Source::Debian, Version::MINIMUM).await {
                Ok(binary) => return Ok(binary),
                Err(reason) => tried.push(format!("Debian {suite}: {reason}")),
            }
        }
        Err(Error::Unavailable { tried })
    }

    /// The server named by `NATS_SERVER_BIN`, else the first on the `PATH` that is at least
    /// [`Version::MINIMUM`], else the cached copy. Never fetches.
    pub async fn locate() -> Result<Self, Error> {
        if let Some(named) = env::var_os("NATS_SERVER_BIN").filter(|named| !named.is_empty()) {
            let named = PathBuf::from(named);
            let is_bare_name = named.components().count() == 1;
            let path = on_path(&named).into_iter().find(|_| is_bare_name).unwrap_or(named);
            let checked = Self::check(&path, Source::Override, Version::ANY).await;
            return checked.map_err(|reason| Error::Override { reason });
        }

        let mut tried = vec!["NATS_SERVER_BIN: not set".to_owned()];
        let candidates = on_path(Path::new(PROGRAM));
        if candidates.is_empty() {
            tried.push(format!("PATH: has no {PROGRAM}"));
        }
        for path in candidates {
            match Self::check(&path, Source::Path, Version::MINIMUM).await {
                Ok(binary) => return Ok(binary),
                Err(reason) => tried.push(format!("PATH: {reason}")),
            }
        }
        match Self::check(Slot::named(PROGRAM)?.path(), Source::Cache, Version::MINIMUM).await {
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
        if let Ok(binary) = Self::check(slot.path(), Source::Cache, Version::ANY).await {
            return Ok(binary);
        }
        let staging = slot.lock().await?;
        if let Ok(binary) = Self::check(slot.path(), Source::Cache, Version::ANY).await {
            return Ok(binary);
        }
        eprintln!("Fetching the nats-server package of Debian {suite} through apt.");
        let fetched = debian::fetch(suite, staging.path()).await;
        Self::install(fetched, &slot, Source::Debian, Version::ANY).await.map_err(unavailable)
    }

    /// Where the program is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The version it reports.
    pub fn version(&self) -> Version {
        self.version
    }

    /// How it was found.
    pub fn source(&self) -> Source {
        self.source
    }

    async fn check(path: &Path, source: Source, minimum: Version) -> Result<Self, String> {
        let blame = |reason: String| format!("{} {reason}", path.display());
        let path = std::path::absolute(path).ok().filter(|path| path.exists());
        let path = path.ok_or_else(|| blame("does not exist".to_owned()))?;
        let version = Version::of(&path).await.map_err(blame)?;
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
        eprintln!("Installed nats-server {} at {}", staged.version, slot.path().display());
        Ok(Self { path: slot.path().to_owned(), ..staged })
    }
}

/// A relative folder on the `PATH` is passed over, since it would run whatever the current one holds.
fn on_path(program: &Path) -> Vec<PathBuf> {
    which::which_all_global(program).into_iter().flatten().filter(|path| path.is_absolute()).collect()
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Override => "NATS_SERVER_BIN",
            Self::Path => "the PATH",
            Self::Cache => "the cache",
            Self::Release => "the official release",
            Self::Debian => "Debian's package",
        })
    }
}
