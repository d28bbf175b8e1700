//! Stands in for the Service before the replicas' webhooks.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::support::wait::block_on;

pub(super) struct Service {
    endpoints: watch::Sender<Vec<SocketAddr>>,
}

impl Service {
    pub(super) fn start(address: SocketAddr) -> Self {
        block_on(async move {
            let listener = TcpListener::bind(address).await.unwrap();
            let (endpoints, current) = watch::channel(Vec::new());
            tokio::spawn(async move {
                while let Ok((caller, _)) = listener.accept().await {
                    tokio::spawn(forward(caller, current.clone()));
                }
            });
            Self { endpoints }
        })
    }

    pub(super) fn add(&self, endpoint: SocketAddr) {
        self.endpoints.send_modify(|all| all.push(endpoint));
    }

    /// Also closes the connections to it.
    pub(super) fn remove(&self, endpoint: SocketAddr) {
        (self.endpoints).send_modify(|all| all.retain(|other| *other != endpoint));
    }
}

async fn forward(mut caller: TcpStream, mut endpoints: watch::Receiver<Vec<SocketAddr>>) {
    let candidates = endpoints.borrow().clone();
    for endpoint in candidates {
        if let Ok(mut replica) = TcpStream::connect(endpoint).await {
            let _ = (caller.set_nodelay(true), replica.set_nodelay(true));
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut caller, &mut replica) => {}
                _ = endpoints.wait_for(|all| !all.contains(&endpoint)) => {}
            }
            return;
        }
    }
}
