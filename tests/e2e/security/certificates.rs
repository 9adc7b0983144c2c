//! A certificate authority that lasts for one test.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

/// The paths of two PEM files.
pub struct Identity {
    pub cert: String,
    pub key: String,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { issuer, folder: TempDir::new().unwrap() }
    }

    /// The path of its own certificate.
    pub fn root(&self) -> String {
        self.write("root.pem", self.issuer.pem())
    }

    pub fn issue(&self, host: &str) -> Identity {
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &self.issuer).unwrap();
        Identity {
            cert: self.write(&format!("{host}.pem"), cert.pem()),
            key: self.write(&format!("{host}.key"), key.serialize_pem()),
        }
    }

    fn write(&self, name: &str, pem: String) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, pem).unwrap();
        path.display().to_string()
    }
}
