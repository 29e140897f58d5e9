//! Why a request to the API server failed.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server answered with this HTTP status, and with causes of these types.
    #[error("{message}")]
    Status { code: u16, message: String, causes: Vec<String> },
    #[error("cannot reach the API server: {cause}")]
    Unreachable { cause: String },
    #[error("the API server does not answer")]
    TimedOut,
    #[error("the kubeconfig, a file that it names or its credential plugin does not answer")]
    CredentialsHang,
    #[error("cannot read the API server's answer: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the watch has ended")]
    WatchEnded,
    /// A reload has replaced the agent that was making the request.
    #[error("the settings have changed")]
    AgentStopped,
    #[error("this dacapo was built without the `kubernetes` feature")]
    #[cfg(not(feature = "kubernetes"))]
    NotBuilt,
    #[cfg(feature = "kubernetes")]
    #[error(transparent)]
    Config(#[from] Box<super::config::ConfigError>),
    #[cfg(feature = "kubernetes")]
    #[error(transparent)]
    Plugin(#[from] super::plugin::PluginError),
    #[error("cannot start a thread: {}", crate::sys::describe(.0))]
    NoThread(std::io::Error),
}

impl Error {
    /// Returns the HTTP status, if the server answered with one.
    pub fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self { Some(*code) } else { None }
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    pub fn is_too_many_requests(&self) -> bool {
        self.code() == Some(429)
    }

    pub fn has_cause(&self, cause: &str) -> bool {
        matches!(self, Self::Status { causes, .. } if causes.iter().any(|it| it == cause))
    }
}
