// Package triggers tests the outbox on real PostgreSQL, MariaDB and SQLite. It is a
// module of its own, so that their drivers stay out of the library's go.mod.
package triggers
