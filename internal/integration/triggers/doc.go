// Package triggers tests the outbox on real PostgreSQL, MariaDB and SQLite.
package triggers
