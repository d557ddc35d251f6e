//! saltgate's settings and the master's, merged and checked before anything starts.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use crate::{
    config::{ConfigError, Settings},
    engine::salt::MasterConfig,
    http::{self, SaltApi, Tls, TlsFiles},
    policy::EnabledClients,
};

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8000);
const DEFAULT_BODY_SIZE: u64 = 16 << 20;

pub struct Plan {
    pub master: Option<Arc<MasterConfig>>,
    pub listen: SocketAddr,
    pub tls: Option<Arc<Tls>>,
    pub http: http::Options,
}

impl Plan {
    /// Reads files, and blocks.
    pub fn new(settings: &Settings) -> Result<Self, ConfigError> {
        let master = Self::master(settings)?;
        let http = Self::http(settings, master.as_deref())?;
        let listen = Self::listen(settings, &http.salt_api)?;
        Ok(Self { tls: Self::tls(settings, &http.salt_api, listen)?.map(Arc::new), master, listen, http })
    }

    pub fn master(settings: &Settings) -> Result<Option<Arc<MasterConfig>>, ConfigError> {
        Ok(settings.places.salt_config.as_deref().map(MasterConfig::load).transpose()?.map(Arc::new))
    }

    pub fn http(settings: &Settings, master: Option<&MasterConfig>) -> Result<http::Options, ConfigError> {
        let edge = &settings.edge;
        let salt_api = SaltApi::read(master)?;
        let max_body_size = edge.max_body_size.or(salt_api.max_body_size).unwrap_or(DEFAULT_BODY_SIZE);
        Ok(http::Options {
            trusted_proxies: edge.trusted_proxies.clone(),
            cors_origins: edge.cors_origins.clone(),
            max_body_size: usize::try_from(max_body_size).unwrap_or(usize::MAX),
            max_streams_per_user: edge.max_streams_per_user,
            public_metrics: edge.public_metrics,
            enabled_clients: EnabledClients::read(master.map(MasterConfig::access_settings).as_ref())?,
            salt_api,
        })
    }

    pub fn listen(settings: &Settings, salt_api: &SaltApi) -> Result<SocketAddr, ConfigError> {
        settings.listen.map_or_else(|| Ok(salt_api.address()?.unwrap_or(DEFAULT_LISTEN)), Ok)
    }

    /// The master's certificate serves on another address too, unless the flags ask for plain HTTP there.
    pub fn tls(settings: &Settings, salt_api: &SaltApi, listen: SocketAddr) -> Result<Option<Tls>, ConfigError> {
        let edge = &settings.edge;
        let files = match (edge.tls_cert.clone(), edge.tls_key.clone()) {
            (Some(certificate), Some(key)) => Some(TlsFiles { certificate, chain: None, key }),
            (None, None) if settings.listen.is_some() && edge.allow_plain_http => None,
            (None, None) => salt_api.certificate.clone(),
            _ => return Err(ConfigError("give both --tls-cert and --tls-key, or neither".into())),
        };
        let is_exposed = |address: SocketAddr| !address.ip().to_canonical().is_loopback();
        // `disable_ssl` on loopback was written for a proxy in front, and is no leave to open the port to all.
        let was_plain = || salt_api.disable_ssl && salt_api.address().ok().flatten().is_some_and(is_exposed);
        if files.is_none() && is_exposed(listen) && !edge.allow_plain_http && !was_plain() {
            return Err(ConfigError(format!(
                "{listen} is not loopback, so passwords would cross the network in the clear: \
                 give --tls-cert and --tls-key, or --allow-plain-http if a proxy in front ends TLS"
            )));
        }
        files.map(Tls::load).transpose()
    }
}
