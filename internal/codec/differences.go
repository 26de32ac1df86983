package codec

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// wholeValue is the path of a difference that lies in no field.
const wholeValue = "(value)"

// Differences returns the path of each field in which the values at two pointers
// differ, apart from those in ignore. The order of slices does not count.
//
// A path is the names of fields, joined by dots. It leaves out embedded structs,
// indexes and the keys of maps, and ends at a type that hides its state.
func (p *Plan) Differences(a, b any, ignore []string) (paths []string) {
	c := comparison{plan: p, lenient: true, ignore: slices.Clone(ignore)}
	for !slices.Contains(c.ignore, wholeValue) {
		difference := c.compare(p.root, reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem())
		if difference == nil {
			break
		}
		path := cmp.Or(difference.field, wholeValue)
		paths, c.ignore = append(paths, path), append(c.ignore, path)
	}
	return paths
}

// showsInPath reports whether a path has a step for the field f of n.
func (n *node) showsInPath(f *field) bool {
	return n.form == asStruct && f.IsExported() && (!f.Anonymous || f.node.form != asStruct)
}

// compareField is compare for a lenient comparison, which keeps track of paths.
func (c *comparison) compareField(f *field, a, b reflect.Value) *flaw {
	outer := c.path
	defer func() { c.path = outer }()
	c.path = strings.TrimPrefix(outer+"."+f.Name, ".")
	if slices.Contains(c.ignore, c.path) {
		return nil
	}
	difference := c.compare(f.node, a, b)
	if difference != nil && difference.field == "" {
		difference.field = c.path
	}
	return difference
}

// compareUnordered pairs each element of a with an equal one of b, which is as long.
// A query without ORDER BY may return its rows in any order.
func (c *comparison) compareUnordered(n *node, a, b reflect.Value) *flaw {
	unpaired := make([]int, b.Len())
	for i := range unpaired {
		unpaired[i] = i
	}
	odd := -1 // the index of the first element of a that has no equal in b
	for i := range a.Len() {
		switch place := slices.IndexFunc(unpaired, func(j int) bool { return c.compare(n.elem, a.Index(i), b.Index(j)) == nil }); {
		case place >= 0:
			copy(unpaired[1:], unpaired[:place]) // cheap while the order is much the same
			unpaired = unpaired[1:]
		case odd >= 0:
			return c.compare(n.elem, a.Index(odd), b.Index(unpaired[0])) // the search need not go on
		default:
			odd = i
		}
	}
	if odd < 0 {
		return nil
	}
	return c.compare(n.elem, a.Index(odd), b.Index(unpaired[0]))
}

// CheckPaths reports a path that names no field.
func (p *Plan) CheckPaths(paths []string) error {
	for _, path := range paths {
		if !p.root.hasPath(strings.Split(path, "."), 0) {
			return fmt.Errorf("%s has no field %q", p.name, path)
		}
	}
	return nil
}

// hasPath reports whether the steps lead from n to a field.
func (n *node) hasPath(steps []string, depth int) bool {
	switch {
	case len(steps) == 0 || n.form == asDynamic:
		return true
	case n.elem != nil:
		return depth < maxDepth && n.elem.hasPath(steps, depth+1)
	}
	return slices.ContainsFunc(n.fields, func(f field) bool {
		if n.showsInPath(&f) {
			return f.Name == steps[0] && f.node.hasPath(steps[1:], depth+1)
		}
		return f.Anonymous && f.node.hasPath(steps, depth+1)
	})
}
