//! Submits a job for each file under a folder, and prints the results as `sha256sum` would.

mod job;

use std::{
    env, fs, io,
    path::{self, Path, PathBuf},
};

use anyhow::Context;
use jetjobs::Client;
use job::Checksum;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).context("usage: checksum-client FOLDER")?);
    let mut files = files_under(&folder).with_context(|| format!("cannot list {}", folder.display()))?;
    files.sort();

    // All are submitted before any is waited for, so that the workers share them.
    let client = Client::connect(job::nats_url()).await?;
    let mut handles = Vec::new();
    for file in &files {
        handles.push(client.submit(Checksum { path: path::absolute(file)? }).await?);
    }
    for (file, handle) in files.iter().zip(handles) {
        let sum = handle.output().await.with_context(|| file.display().to_string())?;
        println!("{}  {}", sum.sha256, file.display());
    }
    Ok(())
}

fn files_under(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => files.extend(files_under(&entry.path())?),
            kind if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    Ok(files)
}
