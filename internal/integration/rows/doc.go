// Package rows tests that the rows of sqlc, pgx and gorm come back as they went in.
package rows
