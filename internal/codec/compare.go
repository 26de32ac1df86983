package codec

import (
	"math"
	"reflect"
	"time"
)

// A comparison finds where two values differ. It goes by structure, unexported
// fields included; by instant and zone for times; and by an Equal or Cmp method
// for a type that hides its state. NaN equals itself.
type comparison struct {
	plan  *Plan
	depth int
	json  bool // the second value has been through JSON

	// These are for [Plan.Differences].
	lenient bool
	ignore  []string
	path    string
}

// firstDifference returns nil if a and b are equal.
func (p *Plan) firstDifference(n *node, a, b reflect.Value) *flaw {
	c := comparison{plan: p}
	return c.compare(n, a, b)
}

func differs(same bool) *flaw {
	if same {
		return nil
	}
	return &flaw{}
}

func inside(step string, f *flaw) *flaw {
	if f != nil {
		f.steps = append(f.steps, step)
	}
	return f
}

func (c *comparison) compare(n *node, a, b reflect.Value) *flaw {
	c.depth++
	defer func() { c.depth-- }()
	switch {
	case c.depth > maxDepth:
		return differs(false)
	case n.form == asRecursion:
		return c.compare(n.elem, a, b)
	case isTime(n.typ):
		return differs(c.sameTime(anyTime(a), anyTime(b)))
	case nullable(n.typ) && (a.IsNil() || b.IsNil()):
		return differs(a.IsNil() == b.IsNil())
	}
	if same, decided := equalByMethod(n, a, b); decided {
		return differs(same)
	}

	switch n.typ.Kind() {
	case reflect.Struct:
		return c.compareStructs(n, a, b)
	case reflect.Pointer:
		if a.Pointer() == b.Pointer() {
			return nil
		}
		return c.compare(n.elem, a.Elem(), b.Elem())
	case reflect.Interface:
		if a.Elem().Type() != b.Elem().Type() {
			return differs(false)
		}
		return c.compare(c.plan.nodeOf(a.Elem().Type()), a.Elem(), b.Elem())
	case reflect.Slice, reflect.Array, reflect.Map:
		if a.Len() != b.Len() {
			return differs(false)
		}
		return inside("[]", c.compareElements(n, a, b))
	case reflect.Float32, reflect.Float64:
		return differs(sameFloat(a.Float(), b.Float()))
	case reflect.Complex64, reflect.Complex128:
		return differs(sameFloat(real(a.Complex()), real(b.Complex())) && sameFloat(imag(a.Complex()), imag(b.Complex())))
	case reflect.Func:
		return differs(a.Pointer() == b.Pointer())
	default:
		return differs(a.Equal(b))
	}
}

// sameTime lets JSON turn a Local time into UTC while the two agree. Otherwise a
// program in London would work all summer, and fail in winter.
func (c *comparison) sameTime(a, b time.Time) bool {
	if _, offset := a.Zone(); c.json && offset == 0 && a.Location() == time.Local {
		a = a.UTC()
	}
	return sameTime(a, b)
}

func sameFloat(a, b float64) bool { return a == b || math.IsNaN(a) && math.IsNaN(b) }

func (c *comparison) compareStructs(n *node, a, b reflect.Value) *flaw {
	for i, f := range n.fields {
		if f.role == skipped {
			continue
		}
		var difference *flaw
		if c.lenient && n.showsInPath(&f) {
			difference = c.compareField(&f, a.Field(i), b.Field(i))
		} else {
			difference = c.compare(f.node, fieldOf(n, a, i), fieldOf(n, b, i))
		}
		if difference != nil {
			return inside("."+f.Name, difference)
		}
	}
	return nil
}

func (c *comparison) compareElements(n *node, a, b reflect.Value) *flaw {
	if c.lenient && n.typ.Kind() == reflect.Slice && n.elem.typ.Kind() != reflect.Uint8 && n.form != byMethods {
		return c.compareUnordered(n, a, b)
	}
	if n.typ.Kind() != reflect.Map {
		for i := range a.Len() {
			if difference := c.compare(n.elem, a.Index(i), b.Index(i)); difference != nil {
				return difference
			}
		}
		return nil
	}
	for it := a.MapRange(); it.Next(); {
		other := b.MapIndex(it.Key())
		if !other.IsValid() {
			return differs(false)
		}
		if difference := c.compare(n.elem, it.Value(), other); difference != nil {
			return difference
		}
	}
	return nil
}

// fieldOf returns a struct's ith field. If the struct only wraps one unexported field, as
// gorm's JSONType does, it gets the field from the struct's Data method. That is because
// reflection cannot call Equal on a value that it reached through an unexported field.
func fieldOf(n *node, v reflect.Value, i int) reflect.Value {
	f := &n.fields[i]
	if len(n.fields) > 1 || f.IsExported() || !v.CanInterface() {
		return v.Field(i)
	}
	if get := addressable(v).MethodByName("Data"); get.IsValid() && get.Type() == reflect.FuncOf(nil, []reflect.Type{f.Type}, false) {
		return get.Call(nil)[0]
	}
	return v.Field(i)
}

// equalByMethod is for types such as decimals, whose equal values differ inside.
// An Equal of a type with only exported fields may mean less, such as "same id".
func equalByMethod(n *node, a, b reflect.Value) (same, decided bool) {
	hides := false
	for _, f := range n.fields {
		hides = hides || f.role == unexported
	}
	if !hides || !a.CanInterface() || !b.CanInterface() {
		return false, false
	}
	receiver, other := addressable(a), addressable(b)
	for _, method := range []reflect.Value{receiver.MethodByName("Equal"), receiver.MethodByName("Cmp")} {
		if !method.IsValid() || method.Type().NumIn() != 1 || method.Type().NumOut() != 1 || pointee(method.Type().In(0)) != n.typ {
			continue
		}
		if method.Type().In(0) == n.typ {
			other = other.Elem()
		}
		result := method.Call([]reflect.Value{other})[0]
		return result.IsZero() != (result.Kind() == reflect.Bool), true
	}
	return false, false
}

// anyTime also reads a time in an unexported field, which reflection does not hand
// out. It follows the layout that package time documents in its source.
func anyTime(v reflect.Value) time.Time {
	if v.CanInterface() {
		return timeOf(v)
	}
	const year1To1970, year1To1885 = 62135596800, 59453308800
	wall, seconds, zone := v.FieldByName("wall").Uint(), v.FieldByName("ext").Int(), v.FieldByName("loc")
	if monotonic := wall>>63 == 1; monotonic {
		seconds = year1To1885 + int64(wall<<1>>31)
	}
	t := time.Unix(seconds-year1To1970, int64(wall&(1<<30-1)))
	switch {
	case zone.IsNil():
		return t.UTC()
	case zone.Pointer() == reflect.ValueOf(time.Local).Pointer():
		return t
	}
	name, offsets := zone.Elem().FieldByName("name").String(), zone.Elem().FieldByName("zone")
	if offsets.Len() == 1 {
		return t.In(time.FixedZone(name, int(offsets.Index(0).FieldByName("offset").Int())))
	}
	if named, err := time.LoadLocation(name); err == nil {
		return t.In(named)
	}
	return t.In(time.FixedZone(name, 1)) // no other zone matches this one
}
