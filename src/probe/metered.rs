//! A limit on what a probe reads, below HTTP and TLS, so that no server can keep the controller busy.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// A read costs a system call however little it brings.
const LEAST_CHARGE: usize = 16;

/// The number of bytes that may still be read.
#[derive(Clone)]
pub struct Allowance(Arc<AtomicUsize>);

pub struct Metered {
    stream: TcpStream,
    allowance: Allowance,
}

impl Allowance {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(bytes)))
    }

    pub fn charge(&self, bytes: usize) {
        self.0.store(self.0.load(Relaxed).saturating_sub(bytes), Relaxed);
    }

    pub fn meter(&self, stream: TcpStream) -> Metered {
        Metered { stream, allowance: self.clone() }
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.allowance.0.load(Relaxed) == 0 {
            return Poll::Ready(Err(io::Error::other("the server sends too much without finishing its answer")));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.allowance.charge((buffer.filled().len() - before).max(LEAST_CHARGE));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
