use std::{
    io::{self, IsTerminal, Write},
    path::Path,
};

use anyhow::Context;
use reqwest::Response;

use super::line;
use crate::exit::Misuse;

/// Writes an answer's bytes to `file`, or else to standard output. A terminal only gets text, made safe.
pub async fn download(response: Response, file: Option<&Path>) -> anyhow::Result<()> {
    match file.filter(|file| *file != "-") {
        Some(file) => save(response, file).await,
        None if io::stdout().is_terminal() => show(response).await,
        None => copy(response, &mut io::stdout()).await,
    }
}

/// A download that breaks off neither passes for a whole one nor replaces one.
async fn save(response: Response, file: &Path) -> anyhow::Result<()> {
    let unwritable = || format!("cannot write to {}", file.display());
    let create = |path: &Path| std::fs::File::create(path);
    if file.is_symlink() || file.metadata().is_ok_and(|about| !about.is_file()) {
        return copy(response, &mut create(file).with_context(unwritable)?).await;
    }
    let folder = file.parent().unwrap_or(Path::new("."));
    let mut partial =
        tempfile::Builder::new().prefix(".jetjobs-").make_in(folder, create).with_context(unwritable)?;
    copy(response, &mut partial).await?;
    partial.persist(file).map(drop).with_context(unwritable)
}

async fn copy(mut response: Response, out: &mut impl Write) -> anyhow::Result<()> {
    while let Some(chunk) = next_chunk(&mut response).await? {
        out.write_all(chunk.as_ref())?;
    }
    Ok(out.flush()?)
}

async fn show(mut response: Response) -> anyhow::Result<()> {
    let print = |bytes: &[u8]| {
        let advice = "these bytes are not text: redirect standard output to a file";
        let text = str::from_utf8(bytes).map_err(|_| Misuse(advice.into()))?;
        anyhow::Ok(text.lines().try_for_each(line)?)
    };
    let mut pending = Vec::new();
    while let Some(chunk) = next_chunk(&mut response).await? {
        let mut rest = chunk.as_ref();
        if let Some(end) = rest.iter().rposition(|byte| *byte == b'\n') {
            pending.extend(&rest[..=end]);
            print(&std::mem::take(&mut pending))?;
            rest = &rest[end + 1..];
        }
        pending.extend(rest);
    }
    print(&pending)
}

async fn next_chunk(response: &mut Response) -> anyhow::Result<Option<impl AsRef<[u8]> + use<>>> {
    response.chunk().await.map_err(|_| anyhow::anyhow!("the download broke off, so it is not complete"))
}
