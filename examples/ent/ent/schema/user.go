// Package schema is what ent generates the example's client from.
package schema

import (
	"entgo.io/ent"
	"entgo.io/ent/schema/field"
)

// User is the example's only table.
type User struct{ ent.Schema }

// Fields returns the columns other than id.
func (User) Fields() []ent.Field { return []ent.Field{field.String("name")} }
