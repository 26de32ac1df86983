// Package triggers tests the outbox on real PostgreSQL, MySQL, MariaDB and SQLite.
package triggers
