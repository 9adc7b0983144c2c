//! The per-user folder of fetched servers.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use crate::Error;
use crate::lock::Lock;

/// The place of one server in the cache. It holds a whole program or nothing.
pub(crate) struct Slot {
    pub path: PathBuf,
}

/// The sole right to fill a slot, with an empty folder beside it to work in.
pub(crate) struct Staging {
    pub path: PathBuf,
    _lock: Lock,
}

impl Slot {
    pub(crate) fn named(name: &str) -> Result<Self, Error> {
        let folder = folder().map_err(Error::io("choose a cache folder (set JETJOBS_CACHE_DIR)"))?;
        Ok(Self { path: folder.join(name) })
    }

    /// Waits for any other fetch to end. The slot may have been filled by then.
    pub(crate) async fn lock(&self) -> Result<Staging, Error> {
        let stage = async {
            fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
            let mut announced = false;
            let lock = loop {
                if let Some(lock) = Lock::try_take(&self.path.with_extension("lock"))? {
                    break lock;
                }
                if !std::mem::replace(&mut announced, true) {
                    eprintln!("Waiting for another fetch of nats-server.");
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            };
            // The name is fixed so that what a killed fetch left is cleared by the next.
            let path = self.path.with_extension("partial");
            if path.exists() {
                fs::remove_dir_all(&path)?;
            }
            fs::create_dir(&path)?;
            Ok(Staging { path, _lock: lock })
        };
        let action = format!("write {} (JETJOBS_CACHE_DIR chooses another folder)", self.path.display());
        stage.await.map_err(Error::io(action))
    }

    pub(crate) fn fill(&self, staged: &Path) -> Result<(), Error> {
        File::open(staged)
            .and_then(|file| file.sync_all())
            .and_then(|()| fs::rename(staged, &self.path))
            .map_err(Error::io(format!("install {}", self.path.display())))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn folder() -> io::Result<PathBuf> {
    if let Some(chosen) = env::var_os("JETJOBS_CACHE_DIR").filter(|chosen| !chosen.is_empty()) {
        return std::path::absolute(chosen);
    }
    Ok(dirs::cache_dir().ok_or_else(|| io::Error::other("this user has no home folder"))?.join("jetjobs"))
}
