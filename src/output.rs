//! Writing a file so that it appears whole or not at all, and replaces nothing unasked.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempPath;

pub const PRIVATE: u32 = 0o600;
/// Less the umask.
pub const PUBLIC: u32 = 0o666;

pub struct Output {
    pub file: File,
    /// Dropped unfinished, it removes the temporary file.
    rename: Option<Rename>,
}

struct Rename {
    from: TempPath,
    to: PathBuf,
    force: bool,
}

impl Output {
    /// Standard output, without the line buffering that would hold part of a message back.
    pub fn stdout() -> Result<Self> {
        Ok(Self { file: io::stdout().as_fd().try_clone_to_owned()?.into(), rename: None })
    }

    pub fn create(path: &Path, mode: u32, force: bool) -> Result<Self> {
        let failed = || format!("cannot write {path:?}");
        // A device or pipe is written to, not replaced.
        if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return Ok(Self {
                file: File::options().write(true).open(path).with_context(failed)?,
                rename: None,
            });
        }
        refuse_to_replace(path, force)?;
        let to = fs::canonicalize(path).unwrap_or(path.into());
        let folder = to.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let temporary = tempfile::Builder::new()
            .prefix(".zipwire-")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder);
        let (file, from) = temporary.with_context(failed)?.into_parts();
        Ok(Self { file, rename: Some(Rename { from, to, force }) })
    }

    pub fn get_temporary_path(&self) -> Option<&Path> {
        self.rename.as_ref().map(|rename| &*rename.from)
    }

    pub fn finish(self) -> Result<()> {
        let Some(Rename { from, to, force }) = self.rename else { return Ok(()) };
        let renamed = if force { from.persist(&to) } else { from.persist_noclobber(&to) };
        renamed.map_err(|failure| failure.error).with_context(|| format!("cannot write {to:?}"))
    }
}

pub fn refuse_to_replace(path: &Path, force: bool) -> Result<()> {
    if !force && path.symlink_metadata().is_ok() {
        bail!("{path:?} already exists: use --force to replace it");
    }
    Ok(())
}

pub fn write(path: &Path, bytes: &[u8], mode: u32, force: bool) -> Result<()> {
    let mut output = Output::create(path, mode, force)?;
    output.file.write_all(bytes).with_context(|| format!("cannot write {path:?}"))?;
    output.finish()
}

/// A file that replaces another keeps that one's owner and mode, so that a service can still read it.
pub struct NewFile {
    path: PathBuf,
    bytes: Vec<u8>,
    mode: u32,
    is_readable_by_all: bool,
    /// The file whose owner and mode it gets, if that exists.
    template: Option<PathBuf>,
}

impl NewFile {
    pub fn new(path: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>, mode: u32) -> Self {
        let path = path.into();
        Self { template: Some(path.clone()), path, bytes: bytes.into(), mode, is_readable_by_all: false }
    }

    /// Whatever the umask, for a file that a proxy under another user must notice.
    pub fn readable_by_all(self) -> Self {
        Self { is_readable_by_all: true, ..self }
    }

    /// It gets the owner and mode of `template`, and not those of the file that it replaces.
    pub fn with_access_of(self, template: Option<&Path>) -> Self {
        Self { template: template.map(Into::into), ..self }
    }

    fn stage(&self, force: bool) -> Result<Output> {
        let mut output = Output::create(&self.path, self.mode, force)?;
        let failed = || format!("cannot write {:?}", self.path);
        // Shows a name that can't be used, before any other file has appeared.
        self.path.try_exists().with_context(failed)?;
        if output.rename.is_some() {
            self.set_access(&output.file)
                .with_context(|| format!("cannot set the owner and mode of {:?}", self.path))?;
        }
        output.file.write_all(&self.bytes).with_context(failed)?;
        if output.rename.is_some() {
            output.file.sync_all().with_context(failed)?;
        }
        Ok(output)
    }

    fn set_access(&self, file: &File) -> io::Result<()> {
        match self.template.as_ref().and_then(|template| template.metadata().ok()) {
            Some(template) => {
                fchown(file, Some(template.uid()), Some(template.gid()))?;
                file.set_permissions(template.permissions())
            }
            None if self.is_readable_by_all => file.set_permissions(Permissions::from_mode(0o644)),
            None => Ok(()),
        }
    }
}

/// Makes their folders too. No file appears until all are on disk, and then they do in order.
pub fn write_together(files: &[NewFile], force: bool) -> Result<()> {
    let folders = files.iter().flat_map(|file| file.path.ancestors().skip(1));
    let missing: BTreeSet<_> =
        folders.filter(|folder| *folder != Path::new("") && !folder.exists()).collect();
    let write = || {
        for folder in &missing {
            // Each file has its own mode, and a service under another user must reach it.
            let create = fs::create_dir_all(folder)
                .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)));
            create.with_context(|| format!("cannot create {folder:?}"))?;
        }
        let staged = files.iter().map(|file| file.stage(force)).collect::<Result<Vec<_>>>()?;
        staged.into_iter().try_for_each(Output::finish)
    };
    write().inspect_err(|_| missing.iter().rev().for_each(|folder| drop(fs::remove_dir(folder))))
}
