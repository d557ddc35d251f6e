//! Gets connections to Postgres, also when the server or a pooler has no room for another.
//!
//! PgBouncer then makes a new connection wait, and sqlx's pool waits with it, even though one of its own becomes free.

use std::time::Duration;

use sqlx::{PgPool, Postgres, pool::PoolConnection};
use tokio::time::sleep;

/// A busy connection needs no ping; one that was idle for this long may have outlived its server.
pub(super) const PING_AFTER: Duration = Duration::from_secs(1);
/// Longer than opening a connection usually takes.
const SLOW_TO_OPEN: Duration = Duration::from_millis(100);

/// Pings with a timeout. Where a hook of the pool gets the error, it drops the connection without waiting for the server.
pub(super) async fn responds(connection: &mut sqlx::PgConnection) -> Result<bool, sqlx::Error> {
    let ping = tokio::time::timeout(Duration::from_secs(1), sqlx::Connection::ping(connection));
    ping.await.map_err(std::io::Error::from)?.map(|()| true)
}

/// A connection of the pool. While a new one is slow to open, one that has become free will do.
pub async fn acquire(pool: &PgPool) -> Result<PoolConnection<Postgres>, sqlx::Error> {
    let freed = async {
        loop {
            sleep(SLOW_TO_OPEN).await;
            if let Some(mut connection) = pool.try_acquire()
                && responds(&mut connection).await.is_ok()
            {
                return connection;
            }
        }
    };
    tokio::select! {
        biased;
        acquired = pool.acquire() => acquired,
        connection = freed => Ok(connection),
    }
}

/// Awaits a connection outside the pool. While that is slow to open, the pool's spare ones are closed to make room.
pub async fn open_beside<T>(pool: &PgPool, opening: impl Future<Output = T>) -> T {
    let mut opening = std::pin::pin!(opening);
    loop {
        if let Ok(opened) = tokio::time::timeout(5 * SLOW_TO_OPEN, &mut opening).await {
            return opened;
        }
        if pool.num_idle() > 1
            && let Some(mut spare) = pool.try_acquire()
        {
            spare.close_on_drop();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use futures_util::future::try_join_all;
    use sqlx::{ConnectOptions, PgConnection};

    use super::*;
    use crate::{
        db::{Db, Pools, in_time},
        services::Postgres,
    };

    const PGBOUNCER_POOL_SIZE: u32 = 20;

    /// PgBouncer gives a client one of its connections at the first statement.
    async fn open(pool: &PgPool) -> Result<PgConnection, sqlx::Error> {
        let mut connection = pool.connect_options().connect().await?;
        sqlx::query("SELECT 1").execute(&mut connection).await?;
        Ok(connection)
    }

    #[tokio::test]
    async fn behind_a_full_pgbouncer_queries_share_the_open_connections_and_a_listener_gets_one() {
        let postgres = Postgres::behind_pgbouncer();
        let db = Db::open(Some(&postgres.fresh_database()), Path::new("")).await.unwrap();
        let Pools::Postgres(pool) = db.pools() else { unreachable!() };
        drop(try_join_all((0..3).map(|_| pool.acquire())).await.unwrap());
        let _others = try_join_all((pool.size()..PGBOUNCER_POOL_SIZE).map(|_| open(pool))).await.unwrap();

        try_join_all((0..30).map(|_| db.ping())).await.unwrap();
        let _listener = in_time(open_beside(pool, open(pool))).await.unwrap();
        db.ping().await.unwrap();
    }
}
