//! One connection that a frequent caller keeps out of the Postgres pool.

use std::time::Instant;

use parking_lot::Mutex;
use sqlx::{Connection, PgPool, Postgres, pool::PoolConnection};

use super::acquire::{PING_AFTER, acquire, responds};

/// The pool hands its connections out in turn, so each use would find a server process with cold caches. The kept one
/// comes from the pool, since a server or a pooler may have no room for another.
pub struct KeptConnection {
    pool: PgPool,
    idle: Mutex<Option<Idle>>,
}

struct Idle {
    connection: PoolConnection<Postgres>,
    since: Instant,
}

impl KeptConnection {
    pub fn new(pool: PgPool) -> Self {
        Self { pool, idle: Mutex::default() }
    }

    /// The kept connection, or another of the pool's if that one is in use or broken.
    pub async fn take(&self) -> Result<PoolConnection<Postgres>, sqlx::Error> {
        let idle = self.idle.lock().take();
        if let Some(Idle { mut connection, since }) = idle
            && (since.elapsed() <= PING_AFTER || responds(&mut connection).await.is_ok())
        {
            return Ok(connection);
        }
        acquire(&self.pool).await
    }

    /// Keeps a connection that has just worked. Any other is dropped, and then the pool checks it.
    pub fn keep(&self, mut connection: PoolConnection<Postgres>) {
        connection.shrink_buffers();
        *self.idle.lock() = Some(Idle { connection, since: Instant::now() });
    }
}
