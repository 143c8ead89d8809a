//! Which servers are trusted, and which certificate is shown to them.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::{
        ResolvesClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};
use rustls_platform_verifier::Verifier;

use crate::{Error, Host, Result, text};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| aws_lc_rs::default_provider().into());
static SYSTEM_CERTIFICATES: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// A certificate that is shown to one host, and to no other.
#[derive(Clone, Debug)]
pub struct ClientCertificate {
    pub(super) host: Host,
    certificate: PathBuf,
    key: PathBuf,
}

impl ClientCertificate {
    /// Fails unless the PEM files hold a certificate and its key. They may be one file. They are
    /// read again for each connection, so a renewed certificate is used without a restart.
    pub fn new(host: Host, certificate: PathBuf, key: PathBuf) -> Result<Self> {
        let files = Self { host, certificate, key };
        files.read().map(|_| files)
    }

    fn read(&self) -> Result<CertifiedKey> {
        let chain = read_certificates(&self.certificate)?;
        let name = self.key.display();
        let key = PrivateKeyDer::from_pem_slice(text::read_file(&self.key)?.as_bytes()).map_err(|_| {
            Error::invalid(format!(
                "{name} holds no unencrypted private key; give a PEM file with --client-key"
            ))
        })?;
        CertifiedKey::from_der(chain, key, &PROVIDER).map_err(|error| {
            let certificate = self.certificate.display();
            Error::invalid(format!(
                "cannot use {name} as the key of {certificate}: {error}; give a matching pair"
            ))
        })
    }
}

impl ResolvesClientCert for ClientCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.read().inspect_err(|error| tracing::warn!("{error}")).ok().map(Arc::new)
    }

    fn has_certs(&self) -> bool {
        true
    }
}

pub(super) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(text::read_file(path)?.as_bytes()).collect();
    found
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| Error::invalid(format!("{} holds no certificate; give a PEM file", path.display())))
}

pub(super) fn config(
    trust: Arc<Trust>,
    identity: Option<&ClientCertificate>,
) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(trust);
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(identity.clone())),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

#[derive(Debug)]
pub(super) enum Trust {
    Anything,
    Authorities { verifier: Verifier, extra: Vec<CertificateDer<'static>> },
}

impl Trust {
    /// Trusts the system's authorities and `extra`. It reads the system's from disk, which is slow.
    pub(super) fn system_and(extra: &[CertificateDer<'static>]) -> Result<Self, rustls::Error> {
        let verifier = Verifier::new_with_extra_roots(extra.to_vec(), PROVIDER.clone())?;
        Ok(Self::Authorities { verifier, extra: extra.to_vec() })
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Self::Authorities { verifier, extra } = self else { return Ok(ServerCertVerified::assertion()) };
        match verifier.verify_server_cert(shown, intermediates, name, ocsp, now) {
            // `openssl req -x509` makes a certificate that is its own authority, which webpki will
            // not have a server show. It has checked the dates by then, so only the name is left.
            Err(error) if is_authority_shown(&error) => {
                if !extra.contains(shown) && !SYSTEM_CERTIFICATES.contains(shown) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self {
            Self::Anything => Ok(HandshakeSignatureValid::assertion()),
            Self::Authorities { verifier, .. } => {
                verifier.verify_tls12_signature(message, certificate, signature)
            }
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self {
            Self::Anything => Ok(HandshakeSignatureValid::assertion()),
            Self::Authorities { verifier, .. } => {
                verifier.verify_tls13_signature(message, certificate, signature)
            }
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

fn is_authority_shown(error: &rustls::Error) -> bool {
    let rustls::Error::InvalidCertificate(CertificateError::Other(cause)) = error else { return false };
    matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
}
