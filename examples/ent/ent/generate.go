// Package ent is the client that ent generates from the folder schema.
package ent

//go:generate go run entgo.io/ent/cmd/ent@v0.14.6 generate ./schema
//go:generate rm -r enttest hook runtime
