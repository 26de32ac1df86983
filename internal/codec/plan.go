package codec

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

// A form is the way in which a type is stored.
type form uint8

const (
	impossible form = iota
	asScalar
	asComplex
	asTime
	asStruct
	asPointer
	asList // a slice or an array
	asMap
	asPairs     // a map whose keys CBOR would not keep
	byMethods   // through its own marshalers, checked for each value
	asDynamic   // an any
	asRecursion // a type within itself; elem is its real node
)

// A node is what is known of one type. It does not change once its walk has ended.
type node struct {
	typ       reflect.Type
	form      form
	key, elem *node
	fields    []field  // of a struct, in order
	columns   []column // those that are stored, with embedded structs flattened
	methods   []method

	storable bool         // nothing within it rules out storing it
	wire     reflect.Type // set only if it is storable
	skips    bool         // it is a struct that leaves out a field, or embeds one that does
	flat     bool         // assignment copies it
	copyable bool         // Detach can clone it
	spares   sync.Pool    // zeroed pointers to wire
}

// direct reports whether the CBOR library can be given the type as it is.
func (n *node) direct() bool { return n.wire == n.typ && n.form != asDynamic }

// role says what becomes of a struct's field.
type role uint8

const (
	stored     role = iota
	skipped         // by the struct tag cbor:"-"
	unexported      // reflection cannot set it
	withheld        // json:"-" may mark a secret, so the user must decide
)

type field struct {
	reflect.StructField
	node *node
	role role
}

// Plan is what is known of a value type.
type Plan struct {
	root    *node
	name    string
	modes   modes
	buffers sync.Pool
	zones   sync.Map // *time.Location by name

	// learnsTypes allows every storable type inside an any. Another process can decode such
	// a value only after it has encoded that type itself, which is good enough for a cache.
	learnsTypes bool
	guests      sync.Map // *guest by its type, and by its name

	mu    sync.Mutex
	nodes map[reflect.Type]*node
}

// New walks t. If forCache is set, values may have any type inside an any.
func New(t reflect.Type, forCache bool) (p *Plan, err error) {
	p = &Plan{name: cmp.Or(pointee(t).Name(), "V"), learnsTypes: forCache, nodes: map[reflect.Type]*node{}}
	p.root = p.nodeOf(t)
	p.modes, err = newModes()
	return p, err
}

func (p *Plan) nodeOf(t reflect.Type) *node {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.walkLocked(t, nil)
}

// walkLocked makes the node of t, and those of the types within it. open lists the
// enclosing nodes, whose walk has not ended.
func (p *Plan) walkLocked(t reflect.Type, open []*node) *node {
	if n := p.nodes[t]; slices.Contains(open, n) {
		back := &node{typ: t, form: asRecursion, elem: n, storable: true}
		back.wire = back.wireType()
		return back
	} else if n != nil {
		return n
	}
	n := &node{typ: t}
	p.nodes[t] = n
	part := func(t reflect.Type) *node { return p.walkLocked(t, append(open, n)) }

	switch kind := t.Kind(); {
	case isTime(t):
		n.form, n.storable, n.flat, n.copyable = asTime, true, true, true
	case kind == reflect.Struct:
		n.planStruct(part)
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Array:
		n.form, n.elem = asList, part(t.Elem())
		if kind == reflect.Pointer {
			n.form = asPointer
		}
		n.storable, n.copyable, n.flat = n.elem.storable, n.elem.copyable, n.elem.flat && kind == reflect.Array
	case kind == reflect.Map:
		n.planMap(part(t.Key()), part(t.Elem()))
	case kind == reflect.Interface && t.NumMethod() == 0:
		n.form, n.storable = asDynamic, true
	case kind == reflect.Complex64, kind == reflect.Complex128:
		n.form, n.storable, n.flat, n.copyable = asComplex, true, true, true
	case basicType(kind) != nil:
		n.form, n.storable, n.flat, n.copyable = asScalar, true, true, true
	}

	// A type's own marshalers often lose data, as for enums and secrets. So use them only if
	// its fields cannot be stored, or if it has CBOR marshalers, which are meant for this.
	if n.methods = methodsOf(t); len(n.methods) > 0 && (!n.storable || n.methods[0].id == cborMethod) {
		n.form, n.storable = byMethods, true
	}
	if n.storable {
		n.wire = n.wireType()
	}
	return n
}

// isTime also knows types that are defined as a time, such as gorm's Date.
func isTime(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[time.Time]())
}

func (n *node) planMap(key, elem *node) {
	n.form, n.key, n.elem = asPairs, key, elem
	if kind := key.typ.Kind(); key.direct() && key.form == asScalar && kind != reflect.Float32 && kind != reflect.Float64 {
		n.form = asMap
	}
	n.storable = key.storable && elem.storable && key.form != asPointer
	n.copyable = key.flat && elem.copyable
}

func (n *node) planStruct(part func(reflect.Type) *node) {
	n.form, n.storable, n.flat, n.copyable = asStruct, true, true, true
	for declared := range n.typ.Fields() {
		f := field{StructField: declared, node: part(declared.Type)}
		switch {
		case f.Name == "_" || f.Tag.Get("cbor") == "-":
			f.role = skipped
		case !f.IsExported() && (!f.Anonymous || f.node.form != asStruct):
			f.role = unexported
		case f.Tag.Get("cbor") == "" && f.Tag.Get("json") == "-":
			f.role = withheld
		}
		n.fields = append(n.fields, f)
		n.storable = n.storable && (f.role == skipped || f.role == stored && f.node.storable)
		n.skips = n.skips || f.role == skipped || f.Anonymous && f.node.skips
		n.flat = n.flat && f.node.flat
		n.copyable = n.copyable && (f.node.flat || f.node.copyable && f.IsExported())
	}
	n.columns = columnsOf(n.fields)
}

// A column is a stored field, perhaps of an embedded struct.
type column struct {
	name  string // as stored
	path  string // as in Go, with a leading dot
	index []int
	node  *node
}

func (f *field) structTag() string { return cmp.Or(f.Tag.Get("cbor"), f.Tag.Get("json")) }

func columnsOf(fields []field) (columns []column) {
	for _, f := range fields {
		name, _, _ := strings.Cut(f.structTag(), ",")
		switch promoted := f.Anonymous && f.node.form == asStruct && (name == "" || !f.IsExported()); {
		case f.role != stored:
		case promoted:
			for _, c := range f.node.columns {
				c.path, c.index = "."+f.Name+c.path, slices.Concat(f.Index, c.index)
				columns = append(columns, c)
			}
		case name == "" || name == "-":
			columns = append(columns, column{name: f.Name, path: "." + f.Name, index: f.Index, node: f.node})
		default:
			columns = append(columns, column{name: name, path: "." + f.Name, index: f.Index, node: f.node})
		}
	}
	// A field that another hides, as in Go, is stored under its whole path.
	slices.SortStableFunc(columns, func(a, b column) int { return len(a.index) - len(b.index) })
	taken := map[string]bool{}
	for i := range columns {
		if taken[columns[i].name] {
			columns[i].name = columns[i].path
		}
		taken[columns[i].name] = true
	}
	return columns
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// basicType returns the predeclared type of a scalar kind, or nil.
func basicType(kind reflect.Kind) reflect.Type {
	for _, v := range []any{
		false, "", 0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0), uintptr(0),
		float32(0), float64(0), complex64(0), complex128(0),
	} {
		if t := reflect.TypeOf(v); t.Kind() == kind {
			return t
		}
	}
	return nil
}
