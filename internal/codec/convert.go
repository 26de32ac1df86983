package codec

import (
	"bytes"
	"fmt"
	"reflect"
)

// A trip is one value's way to its wire type, or back.
type trip struct {
	plan         *Plan
	depth, steps int

	// altered is set if the value may come back other than a copy would: without a
	// skipped field or a time's monotonic reading, or through its own methods.
	altered bool
}

// enter is paired with leave.
func (t *trip) enter() error {
	t.depth++
	t.steps++
	switch {
	case t.depth > maxDepth:
		return &flaw{problem: fmt.Sprintf("is cyclic, or nested more than %d deep", maxDepth)}
	case t.steps > maxSteps:
		return &flaw{problem: "is too large"}
	}
	return nil
}

func (t *trip) leave() { t.depth-- }

// encode writes the CBOR of v.
func (t *trip) encode(n *node, v reflect.Value, to *bytes.Buffer) error {
	if n.direct() && v.CanAddr() {
		return t.plan.modes.encoder.MarshalToBuffer(v.Addr().Interface(), to)
	}
	wire := n.newWire()
	defer n.freeWire(wire)
	if err := t.pack(n, v, wire.Elem()); err != nil {
		return err
	}
	return t.plan.modes.encoder.MarshalToBuffer(wire.Interface(), to)
}

// decode reads CBOR into the zero value v.
func (t *trip) decode(n *node, data []byte, v reflect.Value) error {
	if n.direct() {
		return t.plan.modes.decoder.Unmarshal(data, v.Addr().Interface())
	}
	wire := n.newWire()
	defer n.freeWire(wire)
	if err := t.plan.modes.decoder.Unmarshal(data, wire.Interface()); err != nil {
		return err
	}
	return t.unpack(n, wire.Elem(), v)
}

// pack sets the zero wire value w from v.
func (t *trip) pack(n *node, v, w reflect.Value) error {
	if n.direct() {
		w.Set(v)
		return nil
	}
	defer t.leave()
	if err := t.enter(); err != nil {
		return err
	}
	switch n.form {
	case asScalar:
		w.Set(v.Convert(n.wire))
	case asComplex:
		*at[[2]float64](w) = [2]float64{real(v.Complex()), imag(v.Complex())}
	case asTime:
		moment := timeOf(v)
		t.altered = t.altered || moment != moment.Round(0) //nolint:staticcheck // Equal ignores the reading
		return t.plan.packTime(moment, at[wireTime](w))
	case byMethods:
		t.altered = true
		return t.plan.packMarshalled(n, v, at[wireMarshalled](w))
	case asDynamic:
		packed, err := t.packDynamic(v.Interface())
		*at[wireDynamic](w) = packed
		return err
	case asRecursion:
		var inner bytes.Buffer
		err := t.encode(n.elem, v, &inner)
		w.SetBytes(inner.Bytes())
		return err
	case asStruct:
		t.altered = t.altered || n.skips
		for i := range n.columns {
			c := &n.columns[i]
			if err := t.pack(c.node, v.FieldByIndex(c.index), w.Field(i)); err != nil {
				return within(c.path, err)
			}
		}
	case asPairs:
		return t.packPairs(n, v, w)
	case asPointer:
		if v.IsNil() {
			return nil
		}
		w.Set(reflect.New(n.wire.Elem()))
		return t.pack(n.elem, v.Elem(), n.target(w))
	default:
		return convertEach(n, v, w, t.pack)
	}
	return nil
}

// unpack sets the zero value v from the wire value w, and may share its memory.
func (t *trip) unpack(n *node, w, v reflect.Value) error {
	if n.direct() {
		v.Set(w)
		return nil
	}
	defer t.leave()
	if err := t.enter(); err != nil {
		return err
	}
	switch n.form {
	case asScalar:
		v.Set(w.Convert(n.typ))
	case asComplex:
		v.SetComplex(complex(w.Index(0).Float(), w.Index(1).Float()))
	case asTime:
		setTime(v, t.plan.unpackTime(at[wireTime](w)))
	case byMethods:
		return n.unpackMarshalled(at[wireMarshalled](w), v)
	case asDynamic:
		unpacked, err := t.unpackDynamic(w.Interface())
		if unpacked != nil {
			v.Set(reflect.ValueOf(unpacked))
		}
		return err
	case asRecursion:
		if w.Len() > 0 { // else the field is newer than the entry
			return t.decode(n.elem, w.Bytes(), v)
		}
	case asStruct:
		for i, c := range n.columns {
			if err := t.unpack(c.node, w.Field(i), v.FieldByIndex(c.index)); err != nil {
				return within(c.path, err)
			}
		}
	case asPairs:
		return t.unpackPairs(n, w, v)
	case asPointer:
		if w.IsNil() {
			return nil
		}
		v.Set(reflect.New(n.typ.Elem()))
		return t.unpack(n.elem, n.target(w), v.Elem())
	default:
		return convertEach(n, w, v, t.unpack)
	}
	return nil
}

// target returns the wire value that the wire pointer w stands for.
func (n *node) target(w reflect.Value) reflect.Value {
	if n.boxes() {
		return w.Elem().Field(0)
	}
	return w.Elem()
}

// convertEach converts the elements of a slice, an array or a map.
func convertEach(n *node, from, to reflect.Value, convert func(n *node, from, to reflect.Value) error) error {
	if nullable(n.typ) && from.IsNil() {
		return nil
	}
	if n.form == asMap {
		to.Set(reflect.MakeMapWithSize(to.Type(), from.Len()))
		source, target := reflect.New(from.Type().Elem()).Elem(), reflect.New(to.Type().Elem()).Elem()
		for it := from.MapRange(); it.Next(); target.SetZero() {
			source.SetIterValue(it)
			if err := convert(n.elem, source, target); err != nil {
				return within("[]", err)
			}
			to.SetMapIndex(it.Key(), target)
		}
		return nil
	}
	if n.typ.Kind() == reflect.Slice {
		to.Set(reflect.MakeSlice(to.Type(), from.Len(), from.Len()))
	}
	for i := range from.Len() {
		if err := convert(n.elem, from.Index(i), to.Index(i)); err != nil {
			return within("[]", err)
		}
	}
	return nil
}

func (t *trip) packPairs(n *node, v, w reflect.Value) error {
	if v.IsNil() {
		return nil
	}
	w.Set(reflect.MakeSlice(n.wire, v.Len(), v.Len()))
	for it, i := v.MapRange(), 0; it.Next(); i++ {
		if err := t.pack(n.key, it.Key(), w.Index(i).Field(0)); err != nil {
			return within("[]", err)
		}
		if err := t.pack(n.elem, it.Value(), w.Index(i).Field(1)); err != nil {
			return within("[]", err)
		}
	}
	return nil
}

func (t *trip) unpackPairs(n *node, w, v reflect.Value) error {
	if w.IsNil() {
		return nil
	}
	v.Set(reflect.MakeMapWithSize(n.typ, w.Len()))
	for i := range w.Len() {
		key, elem := reflect.New(n.key.typ).Elem(), reflect.New(n.elem.typ).Elem()
		if err := t.unpack(n.key, w.Index(i).Field(0), key); err != nil {
			return within("[]", err)
		}
		if err := t.unpack(n.elem, w.Index(i).Field(1), elem); err != nil {
			return within("[]", err)
		}
		v.SetMapIndex(key, elem)
	}
	return nil
}
