"""Real Salt, Postgres and etcd on loopback, in a scratch folder, for the tests and the benchmarks."""
