//! Connections to an endpoint that an export names, and so that a tenant may have chosen.

use aws_sdk_s3::primitives::SdkBody;
use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::{
    dns::{DnsFuture, ResolveDns, ResolveDnsError},
    http::{
        HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient, SharedHttpConnector,
        http_client_fn,
    },
    orchestrator::HttpRequest,
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use longshore_oci::address;

use crate::sdk::CONNECT_TIMEOUT;

const MAX_REPLY_BYTES: usize = 4 << 20;

/// The SDK reads every reply but an object whole, however long it is.
#[derive(Debug)]
struct Bounded(Connector);

impl HttpConnector for Bounded {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (is_object, response) = (request.uri().contains("x-id=GetObject"), self.0.call(request));
        HttpConnectorFuture::new(async move {
            let mut response = response.await?;
            if !(is_object && response.status().is_success()) {
                let body =
                    Limited::new(response.take_body(), MAX_REPLY_BYTES).map_err(|error| match error
                        .is::<LengthLimitError>(
                    ) {
                        true => format!("the endpoint's reply is over {} MiB", MAX_REPLY_BYTES >> 20).into(),
                        false => error,
                    });
                *response.body_mut() = SdkBody::from_body_1_x(body);
            }
            Ok(response)
        })
    }
}

#[derive(Clone, Debug)]
struct Resolver;

impl ResolveDns for Resolver {
    fn resolve_dns<'a>(&'a self, name: &'a str) -> DnsFuture<'a> {
        DnsFuture::new(async move { address::resolve(name).await.map_err(ResolveDnsError::new) })
    }
}

/// As the SDK's own, but that it refuses a name with a link-local address, and an endless reply.
pub(super) fn http_client() -> SharedHttpClient {
    let connector = Connector::builder()
        .connector_settings(HttpConnectorSettings::builder().connect_timeout(CONNECT_TIMEOUT).build())
        .proxy_config(ProxyConfig::from_env())
        .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
        .build_with_resolver(Resolver);
    let connector = SharedHttpConnector::new(Bounded(connector));
    http_client_fn(move |_, _| connector.clone())
}
