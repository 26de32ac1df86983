# Servers for the tests and the examples. CONTRIBUTING.md says how to use them.
services:
  redis:
    image: redis:8
    command: [redis-server, --save, ""]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 1s
  memcached:
    image: memcached:1.6
    command: [memcached, -m, "512"]
    ports: ["127.0.0.1:11211:11211"]
