name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    env:
      BESTBY_REDIS_ADDR: 127.0.0.1:6379
      BESTBY_MEMCACHED_ADDR: 127.0.0.1:11211
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the upgrade test builds an earlier release
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          cache-dependency-path: "**/go.sum"
      # Tests that stop or reconfigure a server start their own from PATH.
      - run: |
          sudo apt-get update
          sudo apt-get install -y redis-server memcached nutcracker mariadb-server pgbouncer
          sudo systemctl stop redis-server memcached
      - uses: mamba-org/setup-micromamba@v2
      - run: |
          micromamba create -y -q -p "$RUNNER_TEMP/redis6" -c conda-forge redis-server=6.2
          echo "BESTBY_REDIS6_SERVER=$RUNNER_TEMP/redis6/bin/redis-server" >>"$GITHUB_ENV"
          micromamba create -y -q -p "$RUNNER_TEMP/mysql" -c conda-forge mysql-server=8.4
          echo "BESTBY_MYSQL_SERVER=$RUNNER_TEMP/mysql/bin/mysqld" >>"$GITHUB_ENV"
      - run: docker compose up --detach --wait
      - run: go vet work
      - run: go test -race work
