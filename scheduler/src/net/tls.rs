//! TLS connections, each with whatever certificate is current when it is made.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Router, serve::ListenerExt};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
    server::TlsStream,
};

const HANDSHAKES_AT_ONCE: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Identity {
    config: Arc<ServerConfig>,
    /// What clients should trust, as PEM, unless their own authorities will do.
    pub authority: String,
}

/// Empty until there is a certificate.
pub(crate) type Current = watch::Receiver<Option<Identity>>;

/// From PEM. Fails unless the key is the first certificate's.
pub(crate) fn identity(chain: &[u8], key: &[u8]) -> anyhow::Result<Identity> {
    let chain = CertificateDer::pem_slice_iter(chain)
        .collect::<Result<_, _>>()
        .context("its certificate is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("its key is not PEM")?;
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config =
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    Ok(Identity { config: config.into(), authority: String::new() })
}

struct Listener {
    tcp: TcpListener,
    identity: Current,
    /// Apart from accepting, so that a silent client holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener {
    fn new(tcp: TcpListener, identity: Current) -> Self {
        Self { tcp, identity, handshakes: JoinSet::new() }
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                Some(done) = self.handshakes.join_next() => if let Ok(Some(connection)) = done {
                    return connection;
                },
                (stream, peer) = axum::serve::Listener::accept(&mut self.tcp), if self.handshakes.len() < HANDSHAKES_AT_ONCE => {
                    let identity = self.identity.borrow().clone();
                    self.handshakes.spawn(async move { Some((handshake(stream, identity?).await?, peer)) });
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

async fn handshake(stream: TcpStream, identity: Identity) -> Option<TlsStream<TcpStream>> {
    stream.set_nodelay(true).ok();
    timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(identity.config).accept(stream)).await.ok()?.ok()
}

/// With TLS if there is an `identity`. It never ends.
pub(crate) async fn serve(tcp: TcpListener, identity: Option<Current>, routes: Router) {
    let served = match identity {
        Some(identity) => axum::serve(Listener::new(tcp, identity), routes).await,
        None => axum::serve(tcp.tap_io(|stream| stream.set_nodelay(true).unwrap_or_default()), routes).await,
    };
    served.unwrap_or_default();
}
