// Package rows tests that the rows of sqlc, pgx and gorm come back as they went
// in. It is a module of its own, so that users do not inherit those libraries.
package rows
