//! What has been made of the stores, and is made again when their files change. Only a new handshake looks at it.

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::{names, parse_certificate, stores};
use crate::config::Scope;
use crate::security::POISONED;

/// Each file's inode, length and time of change. A link that is pointed elsewhere shows too.
type Stamps = Vec<Option<(u64, u64, i64, i64)>>;
type Make<T> = fn(&Scope, Option<CertifiedKey>) -> Result<T>;

pub struct Reloading<T> {
    settings: Scope,
    make: Make<T>,
    current: Mutex<Arc<T>>,
    seen: Mutex<(Stamps, Option<CertificateDer<'static>>)>,
}

impl<T> Reloading<T> {
    pub fn load(settings: &Scope, make: Make<T>) -> Result<Self> {
        let stamps = stamps(settings);
        let identity = stores::identity(settings)?;
        let seen = Mutex::new((stamps, own_certificate(&identity)));
        Ok(Self { settings: settings.clone(), make, current: Mutex::new(make(settings, identity)?.into()), seen })
    }

    pub fn current(&self) -> Arc<T> {
        self.current.lock().expect(POISONED).clone()
    }

    /// Whether the files had changed. After an error the old ones stay in use, until the files change again.
    pub fn reload(&self) -> Result<bool> {
        let (seen, certificate) = &mut *self.seen.lock().expect(POISONED);
        let stamps = stamps(&self.settings);
        if *seen == stamps {
            return Ok(false);
        }
        *seen = stamps;
        let identity = stores::identity(&self.settings)?;
        let renewed = own_certificate(&identity);
        if let Some((old, new)) = certificate.as_ref().zip(renewed.as_ref()) {
            check_succession(old, new, &self.settings)?;
        }
        let made = (self.make)(&self.settings, identity)?;
        (*self.current.lock().expect(POISONED), *certificate) = (made.into(), renewed);
        Ok(true)
    }
}

fn stamps(settings: &Scope) -> Stamps {
    let stamp = |file: std::fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    stores::files(settings).iter().map(|path| path.metadata().ok().map(stamp)).collect()
}

fn own_certificate(identity: &Option<CertifiedKey>) -> Option<CertificateDer<'static>> {
    identity.as_ref()?.cert.first().cloned()
}

/// Another subject is another user to the other nodes, and a name that is dropped locks out whoever dials it.
fn check_succession(old: &[u8], new: &[u8], settings: &Scope) -> Result<()> {
    let (old, new) = (parse_certificate(old)?, parse_certificate(new)?);
    ensure!(new.validity().is_valid(), "the new certificate has expired, or is not valid yet");
    let (was, is) = (names::rfc2253(old.subject()), names::rfc2253(new.subject()));
    let may_differ: bool = settings.get("ssl.allow.dn.changes");
    ensure!(may_differ || was == is, "the subject would change from {was:?} to {is:?}; see ssl.allow.dn.changes");
    let [had, has] = [&old, &new].map(|certificate| {
        let alternatives = certificate.subject_alternative_name().ok().flatten();
        alternatives.map_or(&[][..], |names| &names.value.general_names)
    });
    let may_shrink: bool = settings.get("ssl.allow.san.changes");
    let keeps_names = had.iter().all(|name| has.contains(name));
    ensure!(may_shrink || keeps_names, "an alternative name would be dropped; see ssl.allow.san.changes");
    Ok(())
}
