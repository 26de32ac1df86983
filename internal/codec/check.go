package codec

import (
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

const skipCure = "let it come back empty with the tag `cbor:\"-\"`"

// A check collects every reason why a type cannot be stored.
type check struct {
	forJSON  bool
	home     string  // the package of the root type, whose fields the user can change
	visited  []*node // those being visited now, and those that had no problem
	problems []string
}

// Check reports every field that CBOR cannot store, each with its cure.
func (p *Plan) Check() error { return checkOf(p.root, p.name, false) }

// CheckJSON is Check for encoding/json.
func (p *Plan) CheckJSON() error { return checkOf(p.root, p.name, true) }

func checkOf(n *node, path string, forJSON bool) error {
	c := check{forJSON: forJSON}
	c.visit(n, path)
	if c.problems == nil {
		return nil
	}
	return errors.New("it would not come back whole:\n\t" + strings.Join(c.problems, "\n\t"))
}

func (c *check) report(path string, t reflect.Type, problem string) {
	c.problems = append(c.problems, fmt.Sprintf("%s (%v) %s", path, t, problem))
}

func (c *check) visit(n *node, path string) {
	if n.form == asRecursion {
		n = n.elem
	}
	if slices.Contains(c.visited, n) || c.encodesItself(n) {
		return
	}
	before := len(c.problems)
	c.visited = append(c.visited, n)
	defer func() {
		// A type without problems stays listed, so that it is visited only once.
		if len(c.problems) > before {
			c.visited = slices.DeleteFunc(c.visited, func(other *node) bool { return other == n })
		}
	}()

	switch kind := n.typ.Kind(); {
	case isEntEntity(n): // advice on each field would be to edit generated code
		c.report(path, n.typ, "is an ent entity, which carries its database connection: "+
			"copy the fields that you need into a struct of your own, and use that")
	case kind == reflect.Struct:
		c.visitStruct(n, path)
	case n.key != nil && n.key.form == asPointer:
		c.report(path, n.typ, "has pointers for keys, which would no longer match: use what they point to")
	case n.key != nil:
		c.visit(n.key, path)
		c.visit(n.elem, path)
	case n.elem != nil:
		c.visit(n.elem, path)
	case kind == reflect.Interface && n.form == impossible:
		c.report(path, n.typ, "is an interface with methods, and would lose its concrete type: use that type, or "+skipCure)
	case n.form == impossible:
		c.report(path, n.typ, "cannot be encoded: "+skipCure)
	}
}

// isEntEntity knows an entity of entgo.io by the embedded struct that holds its driver.
func isEntEntity(n *node) bool {
	return slices.ContainsFunc(n.fields, func(f field) bool {
		if !f.Anonymous || f.Name != "config" || f.role == skipped || f.Type.Kind() != reflect.Struct {
			return false
		}
		driver, found := f.Type.FieldByName("driver")
		return found && driver.Type.PkgPath() == "entgo.io/ent/dialect"
	})
}

func (c *check) encodesItself(n *node) bool {
	if c.forJSON {
		return implements[json.Marshaler](n.typ) || implements[encoding.TextMarshaler](n.typ)
	}
	return n.form == byMethods || n.form == asTime
}

func (c *check) visitStruct(n *node, path string) {
	if c.home == "" {
		c.home = cmp.Or(n.typ.PkgPath(), "none")
	}
	var foreign []string // unexported fields that the user may have no way to change
	for _, f := range n.fields {
		at := path + "." + f.Name
		switch {
		case f.role == skipped:
		case f.role == unexported && n.typ.PkgPath() != "" && n.typ.PkgPath() != c.home:
			foreign = append(foreign, f.Name)
		case f.role == unexported:
			c.report(at, f.Type, "is unexported: export it, or "+skipCure)
		case c.forJSON && f.Tag.Get("json") == "-":
			c.report(at, f.Type, "has the tag `json:\"-\"`: keep it with the default codec, or "+skipCure)
		case f.role == withheld:
			c.report(at, f.Type, fmt.Sprintf("has the tag `json:\"-\"`: keep it with `cbor:%q`, or %s", f.Name, skipCure))
		default:
			c.visit(f.node, at)
		}
	}
	if foreign != nil {
		c.report(path, n.typ, fmt.Sprintf("hides state (%s) and has no methods to marshal it: "+
			"use a type of your own that has exported fields or such methods, set another Codec, or %s", strings.Join(foreign, ", "), skipCure))
	}
}
