//! Faults of the port caches. Each hits every replica at once, since one good cache would hide it.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use crate::{
    fault::Fault::*,
    play::Strike,
    rig::{Rig, start, stop},
};

fn files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        found.extend(if path.is_dir() { files(&path)? } else { vec![path] });
    }
    Ok(found)
}

impl Rig<'_> {
    pub(super) async fn damage_caches(&self, strike: &Strike<'_>) -> Result<()> {
        let (victims, mut rng, mut copies) = (self.mortals(), strike.rng(), Vec::new());
        for victim in &victims {
            victim.pause();
            let read = |file: PathBuf| Ok((fs::read(&file)?, file));
            let copy = files(victim.cache_directory())
                .and_then(|it| it.into_iter().map(read).collect::<io::Result<Vec<_>>>());
            victim.resume();
            copies.extend(copy?);
        }
        ensure!(!copies.is_empty(), "the replicas have no caches");
        if strike.step.fault == StaleCaches {
            tokio::time::sleep(Duration::from_secs_f64(strike.step.hold)).await;
        }
        strike.begin(format!("{victims:?}"));
        for victim in &victims {
            victim.kill();
            fs::remove_dir_all(victim.cache_directory())?;
        }
        for (content, file) in copies.iter().filter(|_| strike.step.fault != DeleteCaches) {
            let length =
                if strike.step.fault == TruncateCaches { rng.usize(..=content.len()) } else { content.len() };
            file.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(file, &content[..length])?;
        }
        strike.probe();
        start(&victims).await
    }

    /// The replicas restart on small volumes, which then fill up under them.
    pub(super) async fn fill_caches(&self, strike: &Strike<'_>) -> Result<()> {
        let victims = self.mortals();
        strike.begin(format!("{victims:?}"));
        stop(&victims).await?;
        for victim in &victims {
            mount("tmpfs", victim.cache_directory(), "tmpfs", MountFlags::empty(), c"size=2m")?;
        }
        start(&victims).await?;
        for victim in &victims {
            let filled =
                io::copy(&mut io::repeat(0), &mut File::create(victim.cache_directory().join("filler"))?);
            ensure!(
                filled.is_err_and(|error| error.kind() == io::ErrorKind::StorageFull),
                "the volume did not fill"
            );
        }
        strike.hold_until_recovered().await;
        stop(&victims).await?;
        for victim in &victims {
            unmount(victim.cache_directory(), UnmountFlags::empty())?;
        }
        start(&victims).await
    }
}
