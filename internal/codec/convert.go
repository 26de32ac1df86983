package codec

import (
	"bytes"
	"fmt"
	"reflect"
)

// A conversion turns one value into its wire type, or back.
type conversion struct {
	plan         *Plan
	depth, steps int

	// altered is set if decoding may give another value than cloning would: one without a
	// skipped field or a time's monotonic reading, or one made by the type's own methods.
	altered bool
}

// enter counts one more level of nesting, and fails if the value is too deep or too large.
// The caller must call leave, even after an error.
func (c *conversion) enter() error {
	c.depth++
	c.steps++
	switch {
	case c.depth > maxDepth:
		return &flaw{problem: fmt.Sprintf("is cyclic, or nested more than %d deep", maxDepth)}
	case c.steps > maxSteps:
		return &flaw{problem: "is too large"}
	}
	return nil
}

func (c *conversion) leave() { c.depth-- }

// encode writes the CBOR of v.
func (c *conversion) encode(n *node, v reflect.Value, to *bytes.Buffer) error {
	if n.direct() && v.CanAddr() {
		return c.plan.modes.encoder.MarshalToBuffer(v.Addr().Interface(), to)
	}
	wire := n.newWire()
	defer n.freeWire(wire)
	if err := c.pack(n, v, wire.Elem()); err != nil {
		return err
	}
	return c.plan.modes.encoder.MarshalToBuffer(wire.Interface(), to)
}

// decode reads CBOR into the zero value v.
func (c *conversion) decode(n *node, data []byte, v reflect.Value) error {
	if n.direct() {
		return c.plan.modes.decoder.Unmarshal(data, v.Addr().Interface())
	}
	wire := n.newWire()
	defer n.freeWire(wire)
	if err := c.plan.modes.decoder.Unmarshal(data, wire.Interface()); err != nil {
		return err
	}
	return c.unpack(n, wire.Elem(), v)
}

// pack sets the zero wire value w from v.
func (c *conversion) pack(n *node, v, w reflect.Value) error {
	if n.direct() {
		w.Set(v)
		return nil
	}
	defer c.leave()
	if err := c.enter(); err != nil {
		return err
	}
	switch n.form {
	case asScalar:
		w.Set(v.Convert(n.wire))
	case asComplex:
		*at[[2]float64](w) = [2]float64{real(v.Complex()), imag(v.Complex())}
	case asTime:
		moment := timeOf(v)
		c.altered = c.altered || moment != moment.Round(0) //nolint:staticcheck // Equal ignores the reading
		return c.plan.packTime(moment, at[wireTime](w))
	case byMethods:
		c.altered = true
		return c.plan.packMarshalled(n, v, at[wireMarshalled](w))
	case asDynamic:
		packed, err := c.packDynamic(v.Interface())
		*at[wireDynamic](w) = packed
		return err
	case asRecursion:
		var inner bytes.Buffer
		err := c.encode(n.elem, v, &inner)
		w.SetBytes(inner.Bytes())
		return err
	case asStruct:
		c.altered = c.altered || n.skips
		for i := range n.columns {
			col := &n.columns[i]
			if err := c.pack(col.node, v.FieldByIndex(col.index), w.Field(i)); err != nil {
				return within(col.path, err)
			}
		}
	case asPairs:
		return c.packPairs(n, v, w)
	case asPointer:
		if v.IsNil() {
			return nil
		}
		w.Set(reflect.New(n.wire.Elem()))
		return c.pack(n.elem, v.Elem(), n.target(w))
	default:
		return convertEach(n, v, w, c.pack)
	}
	return nil
}

// unpack sets the zero value v from the wire value w, and may share its memory.
func (c *conversion) unpack(n *node, w, v reflect.Value) error {
	if n.direct() {
		v.Set(w)
		return nil
	}
	defer c.leave()
	if err := c.enter(); err != nil {
		return err
	}
	switch n.form {
	case asScalar:
		v.Set(w.Convert(n.typ))
	case asComplex:
		v.SetComplex(complex(w.Index(0).Float(), w.Index(1).Float()))
	case asTime:
		setTime(v, c.plan.unpackTime(at[wireTime](w)))
	case byMethods:
		return n.unpackMarshalled(at[wireMarshalled](w), v)
	case asDynamic:
		unpacked, err := c.unpackDynamic(w.Interface())
		if unpacked != nil {
			v.Set(reflect.ValueOf(unpacked))
		}
		return err
	case asRecursion:
		if w.Len() > 0 { // else the field is newer than the entry
			return c.decode(n.elem, w.Bytes(), v)
		}
	case asStruct:
		for i, col := range n.columns {
			if err := c.unpack(col.node, w.Field(i), v.FieldByIndex(col.index)); err != nil {
				return within(col.path, err)
			}
		}
	case asPairs:
		return c.unpackPairs(n, w, v)
	case asPointer:
		if w.IsNil() {
			return nil
		}
		v.Set(reflect.New(n.typ.Elem()))
		return c.unpack(n.elem, n.target(w), v.Elem())
	default:
		return convertEach(n, w, v, c.unpack)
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

func (c *conversion) packPairs(n *node, v, w reflect.Value) error {
	if v.IsNil() {
		return nil
	}
	w.Set(reflect.MakeSlice(n.wire, v.Len(), v.Len()))
	for it, i := v.MapRange(), 0; it.Next(); i++ {
		if err := c.pack(n.key, it.Key(), w.Index(i).Field(0)); err != nil {
			return within("[]", err)
		}
		if err := c.pack(n.elem, it.Value(), w.Index(i).Field(1)); err != nil {
			return within("[]", err)
		}
	}
	return nil
}

func (c *conversion) unpackPairs(n *node, w, v reflect.Value) error {
	if w.IsNil() {
		return nil
	}
	v.Set(reflect.MakeMapWithSize(n.typ, w.Len()))
	for i := range w.Len() {
		key, elem := reflect.New(n.key.typ).Elem(), reflect.New(n.elem.typ).Elem()
		if err := c.unpack(n.key, w.Index(i).Field(0), key); err != nil {
			return within("[]", err)
		}
		if err := c.unpack(n.elem, w.Index(i).Field(1), elem); err != nil {
			return within("[]", err)
		}
		v.SetMapIndex(key, elem)
	}
	return nil
}
