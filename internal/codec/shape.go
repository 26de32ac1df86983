package codec

import (
	"fmt"
	"hash/fnv"
	"io"
	"strings"
)

// Shape is a fingerprint of the type's structure and of the codec's type. Renaming
// or moving a type does not change it.
func (p *Plan) Shape(codec any) uint32 {
	name, _, _ := strings.Cut(fmt.Sprintf("%T", codec), "[")
	n := p.root
	if n.form == asPointer {
		n = n.elem
	}
	return fingerprint(name, n)
}

func fingerprint(prefix string, n *node) uint32 {
	hash := fnv.New32a()
	fmt.Fprint(hash, prefix)
	describe(hash, n, map[*node]int{})
	return hash.Sum32()
}

func describe(w io.Writer, n *node, seen map[*node]int) {
	if n.form == asRecursion {
		n = n.elem
	}
	if place, again := seen[n]; again {
		fmt.Fprint(w, "#", place)
		return
	}
	seen[n] = len(seen)
	fmt.Fprint(w, "(", n.typ.Kind(), n.form)
	defer fmt.Fprint(w, ")")
	if n.methods != nil {
		fmt.Fprint(w, n.typ.Name()) // its fields may say nothing of its encoding
	}
	if n.form == asList && !nullable(n.typ) {
		fmt.Fprint(w, n.typ.Len())
	}
	for _, f := range n.fields {
		if f.IsExported() || f.Anonymous || n.form == byMethods {
			fmt.Fprintf(w, "%s%q%q", f.Name, f.Tag.Get("cbor"), f.Tag.Get("json"))
			describe(w, f.node, seen)
		}
	}
	for _, part := range []*node{n.key, n.elem} {
		if part != nil {
			describe(w, part, seen)
		}
	}
}
