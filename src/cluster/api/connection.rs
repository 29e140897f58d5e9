//! Making the client. That reads files and may run a credential plugin, so it is done on a thread of its own.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;

use super::access::Access;
#[cfg(feature = "kubernetes")]
use super::client::Client;
use super::error::Error;
#[cfg(not(feature = "kubernetes"))]
use super::no_client::Client;

/// The wait is longer than a credential plugin's time limit, so that a command does not exit before it has killed one.
const PATIENCE: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct Connection {
    client: std::sync::Mutex<Option<Client>>,
    /// An attempt that hangs is waited for again by the next request, so that it costs one thread and no more.
    attempt: Mutex<Option<oneshot::Receiver<Result<Client, Error>>>>,
}

impl Connection {
    pub async fn client(&self, access: &Access) -> Result<Client, Error> {
        timeout(PATIENCE, self.connect(access)).await.unwrap_or(Err(Error::CredentialsHang))
    }

    pub fn close(&self) {
        *self.current() = None;
    }

    fn current(&self) -> std::sync::MutexGuard<'_, Option<Client>> {
        self.client.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    async fn connect(&self, access: &Access) -> Result<Client, Error> {
        let mut attempt = self.attempt.lock().await;
        if let Some(client) = self.current().clone().filter(Client::is_fresh) {
            return Ok(client);
        }
        let under_way = match &mut *attempt {
            Some(under_way) => under_way,
            None => attempt.insert(begin(access.clone())?),
        };
        let made = under_way.await;
        *attempt = None;
        let client = made.map_err(|_| Error::AgentStopped)??;
        Ok(self.current().insert(client).clone())
    }
}

fn begin(access: Access) -> Result<oneshot::Receiver<Result<Client, Error>>, Error> {
    let (runtime, (reply, made)) = (Handle::current(), oneshot::channel());
    let connect = move || {
        let _entered = runtime.enter();
        let _ = reply.send(Client::connect(&access));
    };
    std::thread::Builder::new().spawn(connect).map_err(Error::NoThread)?;
    Ok(made)
}
